# Sourced by the other scripts. `install_pyffiops EXTRAS` makes a virtual environment in the checkout
# and installs pyffiops there, editable. A second run recompiles only what has changed.
set -eu
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
environment=${PYFFIOPS_VENV:-$root/.venv}

# Installs Debian or Ubuntu packages that are missing, where that needs no password.
install_system_packages() {
    local missing=()
    command -v apt-get >/dev/null || return 0
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" = 0 ]; then
        # apt fails if it is in use, so set-ups that run together take turns.
        flock /var/lib/apt apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
            flock /var/lib/apt apt-get install -y -qq "${missing[@]}" >/dev/null && return 0
    fi
    echo "Not installed, so what needs them will be skipped or fail: ${missing[*]}" >&2
}

install_pyffiops() {
    command -v c++ >/dev/null || install_system_packages build-essential python3-dev
    if [ ! -x "$environment/bin/pip" ]; then
        "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || install_system_packages python3-venv
        "${PYTHON:-python3}" -m venv "$environment"
    fi
    export PATH="$environment/bin:$PATH"
    pip install --quiet 'pip>=24' 'setuptools>=70.1' 'cffi>=1.17' 'numpy>=2.0' psutil
    echo "Building pyffiops and libquant. The first time, this takes a minute or two." >&2
    # libquant's CUDA kernels take minutes to compile, so they are left out where none could run.
    local cuda=${PYFFIOPS_CUDA:-}
    [ -n "$cuda" ] || [ -e /dev/nvidiactl ] || [ -e /dev/dxg ] || cuda=0
    # setuptools has ten lines of general advice for every editable installation.
    PYTHONWARNINGS='ignore:Editable installation' PYFFIOPS_CUDA=$cuda \
        pip install --quiet --no-build-isolation --editable "$root[$1]"
}
