# Paddle's tensors and to_paddle, against the real package. torch gives the expected gradients.

main() {
    make_environment paddle python=3.11 pip -- 'paddlepaddle==3.3.*' \
        "$(grep -o '^torch==[^ ]*' "$root/tests/requirements.txt")" cffi ml_dtypes setuptools \
        "${test_packages[@]}"
    enter_copy
    use_environment paddle
    python -c 'import paddle, torch' # so that no test is skipped
    # The last test of test_calls.py leaves Paddle's autograd unusable.
    python -m pytest --quiet tests/frameworks/differential/test_paddle_agreement.py \
        tests/frameworks/paddle/test_forms.py tests/frameworks/derivatives/test_in_paddle.py \
        tests/manual/test_frameworks.py::test_the_page_on_paddle \
        tests/frameworks/paddle/test_state.py tests/frameworks/paddle/test_calls.py
}
