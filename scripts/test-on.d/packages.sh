# pyffiops as users install it: from a wheel, an sdist, git and in place, each with dependencies from
# the package index, and a new package that gets it from git. Then more seeds of the test that
# compares the cache with cold builds.

main() {
    make_environment packages python=3.11 pip -- numpy cffi ml_dtypes setuptools build uv \
        "${test_packages[@]}"
    enter_copy
    git init --quiet # the test asks git for the project's files
    export PATH=$environments/packages/bin:$PATH
    python build_cffi.py core >/dev/null
    run_tests --slow -m slow -k 'not every_other_python' \
        tests/build/test_packaging.py tests/build/cache/test_staleness.py "$@"
}
