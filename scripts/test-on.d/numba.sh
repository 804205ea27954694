# Ops in Numba, with the slow tests of parallel loops and of its cache. Arguments go to pytest.

main() {
    make_environment numba python=3.11 pip -- numba cffi setuptools "${test_packages[@]}"
    enter_copy
    export PATH=$environments/numba/bin:$PATH
    python build_cffi.py core >/dev/null
    run_tests --slow -m slow tests/frameworks/numba "$@"
}
