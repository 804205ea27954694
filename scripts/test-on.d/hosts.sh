# Exported libraries in programs that have no Python: C, C++ and Rust, under sanitizers too, libtorch
# and AOTInductor, and onnxruntime. Arguments go to pytest.

main() {
    install_system_packages build-essential libgsl-dev libzstd-dev
    make_environment hosts rust=1.85 'onnxruntime-cpp=1.24.2=*cpu'
    install_pyffiops quant
    quietly pip install --no-compile --requirement "$root/tests/requirements.txt"
    cd "$root"
    export ONNXRUNTIME_PREFIX=$environments/hosts
    PATH=$PATH:$environments/hosts/bin run_tests --slow -m slow tests/export \
        tests/manual/test_deploying.py tests/manual/test_frameworks.py::test_the_page_on_onnx "$@"
}
