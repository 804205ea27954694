# Windows, under wine: installs pyffiops with pip, and tests that installation. The compilers are
# Debian's MinGW and clang, which tests/platforms/windows/launcher.c runs, and the clang in zig's
# wheel. Python is conda-forge's, and NumPy and torch are PyPI's Windows wheels. wine only imitates
# Windows' loader and file locking, and its timings mean nothing.
#
# - With MinGW: installing, calls, threads, loading, libquant's formats (built without optimisation),
#   autograd, pickling, the cache, wrapping, `check` and wheels.
# - Declarations survive garbage collection, LTO and stripping, with GNU ld and both modes of lld.
# - Paths with drive letters, spaces and non-Latin characters, with clang-cl.exe and lld-link.exe.
# - Finding Visual Studio, choosing a toolset and passing options, against stand-ins for vswhere,
#   vcvarsall.bat and cl that follow Microsoft's documentation.
# - In clang's MSVC mode, with MinGW's headers and no GNU C: the core, C plugins and wrapped calls
#   are built and tested. The C++ headers and libquant's CPU code are only compiled.
# - NVIDIA's nvcc.exe accepts our commands in a dry run, and its static runtime links and answers
#   calls, with a stand-in for the driver.

windows_packages=(pip setuptools numpy cffi cloudpickle ml_dtypes "${test_packages[@]}" colorama
    scipy onnx onnxruntime pyyaml filelock fsspec jinja2 networkx sympy typing_extensions ziglang==0.15.2)
windows_packages_alone=(torch==2.13.0 gguf "$(grep bitsandbytes "$root/tests/requirements-alone.txt")"
    nvidia-cuda-{nvcc,runtime,crt}=='13.0.*')
prefix=$environments/windows

make_windows_environment() {
    local wanted="${windows_packages[*]} ${windows_packages_alone[*]}"
    make_environment windows-host python=3.11 pip
    make_environment windows --platform=win-64 python=3.11
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$wanted" ] || return 0
    local install=("$environments/windows-host/bin/python" -m pip install --upgrade --no-compile
        --only-binary=:all: --platform=win_amd64 --target="$prefix/Lib/site-packages")
    quietly "${install[@]}" --no-deps "${windows_packages_alone[@]}"
    quietly "${install[@]}" "${windows_packages[@]}"
    # To wine, a folder's name has any case. To the compilers, which are Linux's, it has one.
    rm -rf "${prefix:?}/lib" && ln -sfn include "$prefix/Include"
    echo "$wanted" >"$prefix/.packages"
}

# Fills $1 with the tools under the names that they have on Windows.
make_tools() {
    local name
    mkdir -p "$1"
    x86_64-w64-mingw32-gcc -municode -O1 -s tests/platforms/windows/launcher.c -o "$1/launcher.exe"
    for name in cc:gcc c++:g++ gcc g++ gfortran ar strip clang; do
        cp "$1/launcher.exe" "$1/${name%:*}.exe"
        printf %s "/usr/bin/x86_64-w64-mingw32-${name#*:}" >"$1/${name%:*}.exe.command"
    done
    printf '#!/bin/sh\nexec clang --target=x86_64-w64-mingw32 -Qunused-arguments -L%s "$@"\n' \
        "$(dirname "$(x86_64-w64-mingw32-gcc -print-libgcc-file-name)")" >"$1/clang.sh"
    chmod +x "$1/clang.sh"
    printf %s "$1/clang.sh" >"$1/clang.exe.command"
}

# Starts a Windows of its own in the folder $1.
start_wine() {
    export WINEPREFIX=$1/prefix WINEDEBUG=-all WINEPATH="Z:$1/tools;Z:$prefix" LC_ALL=C.UTF-8
    # NumPy and torch need Microsoft's own runtimes, and torch's OpenMP must not pin its threads.
    export WINEDLLOVERRIDES='mscoree,mshtml=;winedbg.exe=d;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b'
    export KMP_AFFINITY=disabled PYTHONUSERBASE=Z:$1/user PYFFIOPS_CACHE_DIR=Z:$1/cache
    unset CC CXX CUDA_HOME CUDA_PATH PYTHONPATH PYFFIOPS_CUDA
    make_tools "$1/tools"
    mkdir -p "$WINEPREFIX" "$1/temp"
    wineserver --persistent
    # The compilers see only drive Z. A pipe would be held open by the services that this starts.
    setarch -R wine reg add 'HKCU\Environment' /f /v TEMP /d "Z:${1//\//\\}\\temp" &>"$1/wine.log" ||
        { cat "$1/wine.log" >&2 && return 1; }
}

# Python needs pipes for its streams. With random addresses, a process now and then fails to start.
windows_python() { : | setarch -R wine "$prefix/python.exe" "$@" 2>&1 | cat; }

main() {
    enter_copy
    echo 'APT::Install-Recommends "false";' >apt.conf # which would bring a desktop's libraries
    APT_CONFIG=$copy/apt.conf install_system_packages wine wine64 clang lld \
        {g++,gfortran}-mingw-w64-x86-64-posix &
    local installing=$!
    make_windows_environment
    wait $installing
    export PATH=$environments/windows-host/bin:$PATH
    trap 'WINEPREFIX=$copy/.wine/prefix wineserver --kill || true; rm -rf "$copy"' EXIT
    start_wine "$copy/.wine"
    x86_64-w64-mingw32-gcc -fsyntax-only -Wall -Wextra -Werror -Ipyffiops/include \
        pyffiops/native/platforms/win32.c
    CXXFLAGS=-O0 quietly windows_python -m pip install --user --no-index --no-build-isolation .

    cd tests # where the sources do not hide the installed package
    local slow='editable or a_copy_of or paddle_style or kill_before or full_disk or costs_one'
    [ $# -gt 0 ] || set -- -k "not ($slow)" platforms/windows/test_msvc.py \
        build/cache/test_cache.py build/test_{load,packaging}.py \
        platforms/windows/test_{dlls,cuda,check,toolsets}.py frameworks/torch/test_autograd.py \
        frameworks/test_clusters.py build/test_{shared_libraries,fortran,lost_files}.py \
        build/shim/test_{wrapping,wrapping_by_reference,narrowing}.py \
        quant/test_{gguf,affine,nf4,rows}.py calling/test_{calls,threads,objects}.py \
        loading/test_loading.py arrays/test_{mappings,host_arrays}.py manual/test_calling_ops.py
    windows_python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --quiet \
        -m 'not (gpu or posix)' "$@"
}
