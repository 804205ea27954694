# Set-up functions for the files in test-on.d. Their environments are kept between runs.
set -o pipefail
environments=${PYFFIOPS_ENVIRONMENTS:-$root/.venvs}
test_packages=(hypothesis psutil pytest pytest-timeout pytest-xdist tree-sitter{,-c,-cpp})

# Runs a command, and shows what it printed only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

# `make_environment NAME CONDA_PACKAGE... [-- PIP_ARGUMENT...]` makes $environments/NAME from
# conda-forge, unless it was made with these arguments before.
make_environment() (
    local prefix=$environments/$1 wanted="${*:2}" packages=() verb=create
    mkdir -p "$environments"
    exec 9>"$prefix.lock" && flock 9
    [ "$(cat "$prefix/.made" 2>/dev/null)" != "$wanted" ] || exit 0
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba on PATH, to install from conda-forge: $wanted" >&2 && exit 1
    fi
    echo "Installing in $prefix: $wanted" >&2
    shift
    while [ $# -gt 0 ] && [ "$1" != -- ]; do packages+=("$1") && shift; done
    [ ! -d "$prefix/conda-meta" ] || verb=install
    quietly micromamba $verb --yes --no-pyc --prefix "$prefix" --override-channels \
        --channel conda-forge "${packages[@]}"
    [ $# -lt 2 ] || quietly "$prefix/bin/python" -m pip install --no-compile "${@:2}"
    echo "$wanted" >"$prefix/.made"
)

# Moves to a copy of the checkout's sources, which is removed at the end, so that what is built for
# another set-up does not replace the checkout's own binaries.
enter_copy() {
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --files-from - --ignore-failed-read -cf - | tar -C "$copy" -xf -
    cd "$copy"
    export PYTHONPATH=$copy
    unset PYTHONDONTWRITEBYTECODE
}

# `use_environment NAME`, after `enter_copy`, puts that Python first on PATH, and builds the core for
# it. libquant is built once, without CUDA, since its abi3 build works on every later Python.
use_environment() {
    export PATH=$environments/$1/bin:$PATH
    python build_cffi.py core >/dev/null
    [ -f pyffiops/libquant.abi3.so ] || PYFFIOPS_CUDA=0 python build_cffi.py libquant >/dev/null
}

# Runs pytest on every core, up to four.
run_tests() {
    python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --quiet "$@"
}
