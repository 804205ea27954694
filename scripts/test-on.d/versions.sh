# The oldest and newest versions in docs/errors.md. Arguments choose among the parts that `main` names.

# The tests that depend on the versions of torch and JAX, and those that depend on Python's.
framework_tests=(tests/frameworks tests/released tests/manual/test_frameworks.py
    tests/arrays/test_torch_{tensors,getters}.py tests/export/test_libtorch.py)
python_tests=(tests/{arrays,calling,devices,loading,native,platforms,released,signature}
    tests/include/test_narrow_floats.py tests/manual/test_calling_ops.py
    tests/build/test_load.py tests/build/shim/test_wrapping.py)

make_torch_oldest() {
    # JAX needs NumPy 2.
    make_environment torch-oldest python=3.11 'pytorch=2.10.0=cpu_generic*' numpy=2.0 pip -- \
        {jax,jaxlib}==0.10.0 'numpy==2.0.*' 'cffi==1.17.*' 'ml_dtypes==0.5.*' 'setuptools==70.1.*' \
        flatbuffers onnxscript "${test_packages[@]}"
}

test_oldest() {
    make_torch_oldest
    use_environment torch-oldest
    # The same build of the core works with NumPy 1.26.
    local old=$environments/numpy-1.26
    [ -d "$old" ] || quietly python -m pip install --no-deps --target "$old" 'numpy==1.26.*'
    PYTHONPATH=$old:$PYTHONPATH run_tests -k 'not torch and not jax' \
        tests/calling/test_calls.py tests/arrays/test_host_arrays.py
    run_tests "${framework_tests[@]}" tests/build/test_packaging.py tests/build/shim/test_wrapping.py
}

use_torch_newest() {
    make_environment torch-newest python=3.13 'pytorch=2.14.*=cpu*' pip -- \
        'jax==0.12.*' flatbuffers cffi ml_dtypes onnxscript setuptools "${test_packages[@]}"
    use_environment torch-newest
}

test_newest() {
    use_torch_newest
    run_tests "${framework_tests[@]}"
    run_tests --slow -m slow tests/frameworks/torch/test_private.py
}

# The cases of torch's inductor that are marked slow, and one lot of drawn programs.
test_inductor() {
    use_torch_newest
    run_tests --slow -m slow -k 'inductor and (not lot or lot-0)' tests/frameworks
}

test_python() {
    make_environment python-newest 'python=3.15.*=*_cp315' pip -- \
        numpy cffi ml_dtypes setuptools "${test_packages[@]}"
    use_environment python-newest
    run_tests "${python_tests[@]}"
}

# `compile_libquant TOOLKIT FLAGS ARCHITECTURE...` goes as far as ptxas, which alone checks inline PTX.
# The flags turn optimisation off, since it would take most of the time and show nothing more.
compile_libquant() {
    local toolkit=$1 flags cubins status=0
    flags="$2 $(cd kernels && python -c 'from sources import CUDA_CFLAGS; print(*CUDA_CFLAGS)')"
    for architecture in "${@:3}"; do
        echo "libquant for $architecture with $toolkit"
        cubins=cubins/$architecture
        find kernels -type d -exec mkdir -p "$cubins/{}" \;
        find kernels -name '*.cu' | quietly xargs -P "$(nproc)" -I {} "$toolkit/bin/nvcc" $flags \
            -std=c++17 -Werror all-warnings -Ipyffiops/include -DPFO_WITH_CUDA=1 \
            -arch="$architecture" -cubin {} -o "$cubins/{}.cubin" || status=1
        # ptxas turns some instructions that a chip lacks into calls, which reserve gigabytes.
        if grep -aoHr '__cuda_syscall\w*' "$cubins" | sort -u | grep .; then
            echo "These instructions are emulated on $architecture." >&2 && status=1
        fi
    done
    return $status
}

# Has doctor build a plugin with a toolkit, through pyffiops' own builder.
try_toolkit() {
    make_torch_oldest
    use_environment torch-oldest
    CUDA_HOME=$1 ROCM_HOME=/nowhere quietly python -m pyffiops doctor
}

test_cuda_12() {
    local toolkit=$environments/cuda-12.0
    make_environment cuda-12.0 cuda-nvcc-impl=12.0.76 cuda-cudart-{dev,static}=12.0
    try_toolkit "$toolkit"
    compile_libquant "$toolkit" '-Xcicc -O0 -Xptxas -O0' sm_60 sm_89
    # With both off, this ptxas crashes on NF4's kernels for Hopper.
    compile_libquant "$toolkit" '-Xcicc -O0' sm_90a
}

test_cuda_13() {
    local toolkit=$environments/cuda-13.5/lib/python3.11/site-packages/nvidia/cu13
    make_environment cuda-13.5 python=3.11 pip -- 'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.5.*'
    try_toolkit "$toolkit"
    compile_libquant "$toolkit" -Ofc=max sm_120
    # For older cards, this nvcc compiles __dp4a only if it optimises.
    compile_libquant "$toolkit" '-Xptxas -O0' sm_75
}

main() {
    local failed=() began status
    enter_copy
    [ $# -gt 0 ] || set -- oldest newest inductor python cuda_12 cuda_13
    for part in "$@"; do
        began=$SECONDS status=0
        "test_$part" & # in a process of its own, which stops at its first failure
        wait $! || { status=$? && failed+=("$part"); }
        echo "$part: status $status, after $((SECONDS - began)) s"
    done
    [ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}" >&2 && return 1; }
}
