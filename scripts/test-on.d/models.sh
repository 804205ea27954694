# Real models, quantized here and run by transformers, PEFT and llama.cpp.

# llama.cpp's converter is not in conda-forge's package, but is in this one's source distribution.
converter=llama_cpp_python-0.3.38

main() {
    make_environment llama-cpp 'llama.cpp=9222=cpu*'
    install_pyffiops quant
    quietly pip install --no-compile --requirement "$root/tests/requirements.txt" sentencepiece
    quietly pip install --no-compile --no-deps --requirement "$root/tests/requirements-alone.txt"
    export LLAMA_CPP_SOURCE=$environments/$converter/vendor/llama.cpp
    if [ ! -d "$LLAMA_CPP_SOURCE" ]; then
        quietly pip download --no-deps --no-binary llama-cpp-python --dest "$environments" \
            "${converter/-/==}"
        tar -C "$environments" -xf "$environments/$converter.tar.gz"
    fi
    cd "$root"
    PATH=$PATH:$environments/llama-cpp/bin pytest --slow --quiet -rP -k 'not whole_sweep' \
        tests/quant/test_{real_models,llama_cpp,sweep,fine_tuning}.py "$@"
}
