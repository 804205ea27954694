// Ops that return str and bytes.
#include <pyffiops.hpp>

PFO_PLUGIN(text, "1");

PFO_OP(echo, "(given: bytes, fails: bool = False) -> (text: str, data: bytes)");
static void echo(std::string_view given, bool fails, std::string &text, std::string &data) {
    text = data = given;
    if (fails) throw std::invalid_argument("it was told to fail");
}
PFO_KERNELS(echo, cpu, echo);

PFO_OP(in_c, "(how: Literal['twice', 'never', 'huge', 'null', 'slot', 'threads']) -> (text: str)");
static int in_thread(const PfoCall *call, int64_t, int64_t, void *) {
    return pfo_set_str(call, 1, "each", 4);
}
static int in_c(const PfoCall *call) {
    std::string_view how = pfo_str(call, 0);
    if (how == "never") return PFO_OK;
    char word[] = "first";
    pfo_set_str(call, 1, word, 5);
    if (how == "huge") return pfo_set_bytes(call, 1, word, SIZE_MAX);
    if (how == "null") return pfo_set_str(call, 1, nullptr, 1);
    if (how == "slot") return pfo_set_str(call, 0, word, 5);
    if (how == "threads") return pfo_parallel_for(call, 64, 1, in_thread, nullptr);
    int status = pfo_set_str(call, 1, word, 3);
    word[0] = '?';
    return status;
}
PFO_KERNEL(in_c, cpu, "", in_c);

PFO_OP(filled, "(room: int, kept: int | None = None) -> (data: bytes)");
static int filled(const PfoCall *call) {
    int64_t room = pfo_int(call, 0);
    char *data = static_cast<char *>(pfo_allocate(call, 2, 1, &room));
    if (!data) return PFO_MEMORY_ERROR;
    for (int64_t i = 1; i < room; ++i) data[i] = 'a';
    return pfo_present(call, 1) ? pfo_set_bytes(call, 2, data + 1, pfo_int(call, 1)) : PFO_OK;
}
PFO_KERNEL(filled, cpu, "", filled);

PFO_OP(square, "(x: float32[N]) -> (y: float32[N], note: str)");
static void square(pfo::Array<const float> x, pfo::Array<float> y, std::string &note) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] * x[i];
    note = std::to_string(x.size()) + " squares";
}
PFO_KERNELS(square, cpu, square);
PFO_GRAD(square, square_backward);

PFO_OP(square_backward, "(x: float32[N], note: str, d_y: float32[N]) -> (d_x: float32[N])");
static void square_backward(pfo::Array<const float> x, std::string_view note,
                            pfo::Array<const float> d_y, pfo::Array<float> d_x) {
    if (note != std::to_string(x.size()) + " squares") throw std::runtime_error("another note");
    for (int64_t i = 0; i < x.size(); ++i) d_x[i] = 2 * x[i] * d_y[i];
}
PFO_KERNELS(square_backward, cpu, square_backward);

PFO_OP(count, "() -> (text: str)", "It never says the same twice.");
static void count(std::string &text) {
    static int calls;
    text = std::to_string(calls++);
}
PFO_KERNELS(count, cpu, count);

PFO_OP(raw, "(x: uint8[N]) -> (data: bytes)");
static void raw(pfo::Array<const uint8_t> x, std::string &data) {
    data.assign(x.data(), x.data() + x.size());
}
PFO_KERNELS(raw, cpu, raw);
