# The slow cases of forward mode and second derivatives, in torch and JAX. Arguments go to pytest.

main() {
    install_pyffiops quant
    quietly pip install --no-compile --requirement "$root/tests/requirements.txt"
    cd "$root"
    # The set-up `versions` runs those of inductor.
    pytest --slow -m slow -k 'not inductor' --quiet tests/frameworks/derivatives "$@"
}
