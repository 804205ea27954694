# Ops on several processes, devices and workers of this machine, which talk over loopback.

main() {
    install_pyffiops quant
    quietly pip install --no-compile --requirement "$root/tests/requirements.txt"
    cd "$root"
    pytest --slow -m slow --quiet tests/frameworks/splitting tests/manual/test_sharding.py "$@"
}
