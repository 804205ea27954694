# Builds for macOS with clang and Apple's linker, and inspects the results. Nothing built here runs.
# In the place of Apple's SDK, the C library's headers and stub come from zig's wheel. The linker
# is conda-forge's Linux build of ld64, and sigtool stands in for codesign. Xcode's own compiler and
# its newer linker have not been tried.
#
# - The core, libquant and an example build as arm64 wheels, without optimisation. LLVM's tools check
#   their exports, dependencies, install names, deployment target and signatures.
# - Declarations survive -dead_strip, full and thin LTO, and strip. `describe` reads dylibs and bundles
#   for arm64, arm64e and x86-64, and universal ones, with and without chained fixups.
#
# What `register` refuses is tested by tests/platforms/test_mach_o.py, with a stand-in for dyld.
zig=ziglang==0.15.2

# Fills $1 with an SDK, the tools under the names that a Mac has, and its Python's settings.
make_toolchain() {
    local folder=$1 tools=$environments/macos/bin target=$environments/macos-target name
    mkdir -p "$folder"/{bin,python,sdk/usr/lib}
    cp -r "$environments"/macos/zig/include/any-macos-any "$folder/sdk/usr/include"
    cp "$environments/macos/zig/darwin/libSystem.tbd" "$folder/sdk/usr/lib"
    ln -s "$target/include/c++" "$folder/sdk/usr/include"
    cp -L "$target/lib/libc++.dylib" "$folder/sdk/usr/lib"
    "$tools/llvm-install-name-tool" -id /usr/lib/libc++.1.dylib "$folder/sdk/usr/lib/libc++.dylib"
    cp "$target"/lib/python3.11/_sysconfigdata__darwin_darwin.py "$folder/python"
    for name in ar codesign_allocate install_name_tool ld lipo strip; do
        ln -s "$tools"/arm64-apple-darwin*-$name "$folder/bin/$name"
    done
    ln -s "$tools/sigtool-codesign" "$folder/bin/codesign"
    for name in clang clang++; do
        printf '#!/bin/bash\nexec %q --target=arm64-apple-darwin -mlinker-version=956 %s "$@"\n' \
            "$tools/$name-21" "$(printf -- '-isysroot %q -B%q' "$folder/sdk" "$folder/bin")" \
            >"$folder/bin/$name"
        chmod +x "$folder/bin/$name"
    done
}

# Unpacks zig's headers, and puts the settings of NumPy's build for macOS among NumPy's.
fetch_headers() (
    cd "$environments/macos"
    wanted="$zig $(bin/python -c 'import numpy; print(f"numpy=={numpy.__version__}")')"
    [ "$(cat zig/.made 2>/dev/null)" != "$wanted" ] || exit 0
    download=(quietly bin/python -m pip download --no-deps --only-binary :all: --dest wheels)
    "${download[@]}" "${wanted% *}"
    "${download[@]}" --platform macosx_14_0_arm64 "${wanted#* }"
    bin/python - wheels/*.whl <<'PYTHON'
import sys, zipfile

for wheel in map(zipfile.ZipFile, sys.argv[1:]):
    parts = ("/libc/darwin/", "/any-macos-any/", "/_numpyconfig.h")
    wheel.extractall("wheels", [name for name in wheel.namelist() if any(p in name for p in parts)])
PYTHON
    cp -r --remove-destination wheels/numpy lib/python3.11/site-packages
    rm -rf zig && mv wheels/ziglang/lib/libc zig && rm -r wheels
    echo "$wanted" >zig/.made
)

main() {
    CONDA_OVERRIDE_OSX=13.0 make_environment macos-target --platform osx-arm64 python=3.11 libcxx \
        libcxx-headers=21
    make_environment macos python=3.11 pip clang-21 llvm-tools-21 ld64_osx-arm64=956 \
        cctools_impl_osx-arm64 -- numpy cffi setuptools "${test_packages[@]}"
    fetch_headers
    enter_copy
    make_toolchain "$copy/.macos"
    export PATH=$environments/macos/bin:$PATH PYFFIOPS_TEST_MACOS_TOOLCHAIN=$copy/.macos
    run_tests tests/platforms/macos "$@"
}
