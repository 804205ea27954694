# Python 3.14 with the GIL off: calls, loading and packaging from many threads, then ThreadSanitizer.

main() {
    # The last of the test packages, the C++ grammar, does not compile for this Python.
    make_environment free-threaded python-freethreading=3.14 pip -- \
        numpy cffi ml_dtypes setuptools build wheel "${test_packages[@]:0:${#test_packages[@]}-1}"
    enter_copy
    use_environment free-threaded
    run_tests tests/calling/test_{calls,lifetimes,objects,stress,threads}.py \
        tests/signature/test_optional_and_marked.py tests/build/test_free_threading.py "$@"
    scripts/sanitize thread
}
