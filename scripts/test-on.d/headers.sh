# Real libraries, wrapped from their own headers: one call into each of many, the wrapped examples as
# their READMEs build them, and the slow cases of the tests of calls. Arguments go to pytest.

main() {
    install_system_packages build-essential clang gfortran nettle-dev nlohmann-json3-dev uuid-dev \
        zlib1g-dev lib{boost,brotli,bz2,cerf,cjson,deflate,double-conversion,eigen3,expat1,ffi}-dev \
        lib{fftw3,fmt,freetype,gcrypt20,glm,gmp,gsl,icu,idn2,jansson,jpeg,lapacke,lz4,lzma,mpfr}-dev \
        lib{ncurses,openblas,pcre2,png,re2,samplerate0,snappy,sodium,sqlite3,ssl,tinyxml2}-dev \
        lib{utf8proc,x11,xml2,xxhash,yaml,yaml-cpp,zstd}-dev
    make_environment headers python=3.11 pip -- numpy scipy cffi cloudpickle ml_dtypes setuptools build \
        zstandard 'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,cublas]==13.0.*' "${test_packages[@]}"
    enter_copy
    export PATH=$environments/headers/bin:$PATH
    python build_cffi.py core >/dev/null
    run_tests --slow -m slow tests/build/shim/test_{installed_libraries,blocks,call_values}.py \
        tests/examples/test_{cub,wrapped_libraries}.py \
        tests/manual/test_building.py::test_a_wrapped_library_s_example "$@"
}
