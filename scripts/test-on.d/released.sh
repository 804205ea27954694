# Each earlier release, built from git, passes its own tests with today's headers, and refuses the
# ops that need a later one.
releases=(279a957 22bf695)

main() {
    make_environment released python=3.11 pip -- numpy cffi ml_dtypes setuptools "${test_packages[@]}"
    copies=$(mktemp -d)
    trap 'rm -rf "$copies"' EXIT
    export PATH=$environments/released/bin:$PATH
    for release in "${releases[@]}"; do
        mkdir "$copies/$release"
        cd "$copies/$release"
        git -C "$root" archive "$release" | tar -xf -
        export PYTHONPATH=$PWD
        python build_cffi.py core >/dev/null
        rm -r pyffiops/include
        cp -r "$root/pyffiops/include" pyffiops/include
        cp "$root/tests/released/in_older_release.py" tests/core/test_newer_ops.py
        tests=(tests/core/test_{abi,calls,threads,newer_ops}.py)
        [ ! -d tests/elementwise ] || tests+=(tests/elementwise/test_{calls,loops}.py)
        # Structs and the list of dtypes may have grown. A malformed op of newer headers counts as
        # newer, and is refused only when it is used.
        changed='pinned or agree_on_constants or no_loop_serves or cannot_join_in'
        run_tests -k "not ($changed or nvcc)" "${tests[@]}" "$@"
    done
}
