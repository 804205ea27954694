# Launches with no host code, from Triton and from the NVRTC of CUDA 12, against the simulated driver.
# Triton has an environment of its own, since torch behaves differently where it is installed.

main() {
    make_environment launches python=3.11 pip -- 'triton==3.6.*' 'nvidia-cuda-nvrtc-cu12==12.4.*' \
        numpy cffi ml_dtypes setuptools zstandard "${test_packages[@]}"
    enter_copy
    export PATH=$environments/launches/bin:$PATH
    python build_cffi.py core >/dev/null
    run_tests --slow tests/build/launches tests/manual/test_launches.py "$@"
}
