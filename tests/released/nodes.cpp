// The plugin whose calls files/nodes.onnx holds, beside libquant's. It has each kind of attribute.
#include <pyffiops.hpp>

#include <complex>
#include <optional>

using pfo::Array;
using pfo::List;

PFO_PLUGIN(nodes, "1");

PFO_OP(report, "(xs: list[Mut[float32[N]]], z: complex64[N], i: int, rows: int, f: float, b: bool,"
               " s: str, key: bytes, c: complex, ints: list[int], floats: list[float],"
               " strs: list[str], none: int | None = 5) -> (facts: float64[12], same: int)");
static void report(List<Array<float>> xs, Array<const std::complex<float>> z, int64_t i,
                   int64_t rows, double f, bool b, std::string_view s, std::string_view key,
                   std::complex<double> c, List<int64_t> ints, List<double> floats,
                   List<std::string_view> strs, std::optional<int64_t> none, Array<double> facts,
                   int64_t &same) {
    for (Array<float> x : xs) x[0] = -1;
    const double found[] = {z[1].imag(),
                            double(rows),
                            f,
                            double(b),
                            double(s.size()),
                            double(uint8_t(key[1])),
                            c.imag(),
                            double(ints[1]),
                            floats[1],
                            double(strs[1].size()),
                            double(strs.size()),
                            double(none.value_or(-1))};
    for (int k = 0; k < 12; ++k) facts[k] = found[k];
    same = i;
}
PFO_KERNELS(report, cpu, report);
