# Linux on ARM, under qemu: the README's example, calls, and libquant on CPUs with i8mm, with dotprod
# alone and with neither. libquant's results are compared with those of this machine's own build.

arm_packages=(numpy cffi ml_dtypes psutil setuptools pyyaml hypothesis pytest pytest-timeout
    tree-sitter{,-c,-cpp})

# Makes an ARM Python, and a folder of programs that stand in for an ARM machine's own.
make_arm_environment() {
    local prefix=$environments/aarch64 tool
    make_environment aarch64 --platform=linux-aarch64 python=3.13
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "${arm_packages[*]}" ] || return 0
    local install=("$environments/aarch64-host/bin/python" -m pip install --upgrade --only-binary=:all:
        --platform=manylinux_2_28_aarch64 --platform=manylinux2014_aarch64
        --target="$prefix/lib/python3.13/site-packages")
    quietly "${install[@]}" "${arm_packages[@]}"
    quietly "${install[@]}" --no-deps gguf
    mkdir -p "$prefix/emulated"
    for tool in gcc g++ ar nm objcopy strip; do
        ln -sf "/usr/bin/aarch64-linux-gnu-$tool" "$prefix/emulated/$tool"
    done
    ln -sf gcc "$prefix/emulated/cc" && ln -sf g++ "$prefix/emulated/c++"
    # Python takes this script for its executable, so its child processes are emulated too.
    cat >"$prefix/emulated/python" <<'SCRIPT'
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "${0%/*}/../bin/python" "$@"
SCRIPT
    chmod +x "$prefix/emulated/python"
    echo "${arm_packages[*]}" >"$prefix/.packages"
}

# `on CPU COMMAND...`. OpenBLAS would otherwise take SVE where it can, which is slow to emulate.
on() {
    QEMU_CPU=$1 PATH=$environments/aarch64/emulated:$PATH OPENBLAS_CORETYPE=ARMV8 \
        OPENBLAS_NUM_THREADS=1 "${@:2}"
}

# `test_on CPU INSTRUCTION_SET PYTEST_ARGUMENT...` checks that libquant takes that set by itself.
test_on() {
    local said
    said=$(PYFFIOPS_QUANT_ISA=none on "$1" python -c \
        'import pyffiops; pyffiops.register("libquant.so")' 2>&1) || true
    [[ $said == *"; using $2" ]] || { echo "Expected $2 on $1, but: $said" >&2 && return 1; }
    echo "$2 on $1: $(on "$1" python -m pytest --quiet -p no:cacheprovider "${@:3}" || touch failed)"
}

main() {
    install_system_packages qemu-user g++-aarch64-linux-gnu &
    local installing=$!
    make_environment aarch64-host python=3.13 pip -- numpy cffi ml_dtypes psutil setuptools gguf
    make_arm_environment
    enter_copy
    export PATH=$environments/aarch64-host/bin:$PATH PYFFIOPS_CUDA=0
    CFLAGS=-O0 CXXFLAGS=-O0 python build_cffi.py >/dev/null # the same bytes, and quicker to build
    export PYFFIOPS_RECORDED_CALLS=$copy/calls.pickle
    (cd tests && python -m quant.recorded_calls "$PYFFIOPS_RECORDED_CALLS")
    wait $installing
    rm pyffiops/*.so
    on cortex-a53 python build_cffi.py >/dev/null

    # The extensions change only the products with an 8-bit x. NF4's oracle would need torch, and
    # qemu 7 aborts when a forked child starts threads.
    local quant=(tests/quant/{recorded_calls,test_linear}.py)
    local eight_bits='(8_bit or past_an_array or thread_count) and not nf4'
    {
        test_on max,sve=off,pauth=off neon_i8mm "${quant[@]}" \
            -k "recorded or chosen or neon_i8mm and $eight_bits"
        test_on neoverse-n1 neon_dotprod tests/calling/test_{calls,threads}.py \
            tests/manual/test_calling_ops.py tests/elementwise/test_loops.py \
            -k 'README or not (test_calling_ops or forked)'
    } &
    local others=$!
    test_on neoverse-n1 neon_dotprod "${quant[@]}" -k "recorded or neon_dotprod and $eight_bits"
    test_on cortex-a53 neon "${quant[@]}" tests/quant/test_{gguf,rows}.py \
        -k 'recorded or vector or neon and not (neon_ or nf4 or float16 or more_features)'
    wait $others
    [ ! -e failed ]
}
