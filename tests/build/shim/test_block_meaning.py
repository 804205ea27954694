"""A block means what the same statements mean in a plain function, wherever no check fails."""

import numpy as np
import pytest

from pyffiops import BuildError
from pyffiops.build import Plugin

SIGNATURE = "(x: int32[N], a: int, t: str) -> (r: int)"
PARAMETERS = "const int32_t *x, int64_t N, int64_t a, const char *t"
ARGUMENTS = np.int32([3, -7, 2**31 - 1, 5]), 5, "hello"
IN_C = """
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#define TWO 1 + 1
#define MASK 0xF0 | 0x0F
#define NOTHING 0
#define ORIGIN {1, 2}
#define BEGIN { int inner = 4;
#define END (void)inner; }
#define TEXT(v) #v
#define LARGER(p, q) ((p) > (q) ? (p) : (q))
#define PRODUCT(p, q) ((p) * (q) - (q))
typedef struct { short x, y; } Point;
typedef unsigned short Word;
typedef unsigned char Byte;
typedef struct { int bits : 4; } Small;
#define WIDE long
static int64_t *kept;
static inline void keep(int64_t *place) { kept = place; }
static inline void fetch(void) { *kept = 7; }
static inline int narrow(signed char n) { return n; }
"""
IN_CXX = """
#include <algorithm>
#include <atomic>
#include <map>
#include <sstream>
#include <string>
#include <vector>
typedef unsigned char B;
inline int count;
struct Guard {
    Guard(short) { count += 1; }
    Guard(const Guard &) { count += 100; }
    Guard &operator=(const Guard &) = default;
    ~Guard() { count += 10000; }
};
inline int which(int) { return 1; }
inline int which(long) { return 2; }
inline int which(long long) { return 2; }
namespace other { inline int min(int, int) { return 77; } }
"""
IN_BOTH = [
    "r = TWO * a + 100 * (a & MASK);",
    "const char *p = NOTHING; Point o = ORIGIN; r = !p + o.y;",
    "BEGIN r = inner; END",
    "r = strlen(TEXT(a + 1));",
    "int i = 2; r = LARGER(i++, 1); r += PRODUCT(i, a);",
    "r = (Word)(Byte)(a * 100) + (Byte)(Word)-1; double (*root)(double) = cbrt; r += root(8);",
    "int k; r = (narrow(2)) + (narrow(a)) * (x[0]) - (x[1]) + (k = 3, k += 1, k) + (WIDE)(a);",
    "keep(&r); fetch();",
    "r = (Word)-1 + (Word)*x + (Word)(a) - (a) * 2;",
    "const int32_t *end = &x[N]; r = (end - x) * 10 + (x - end);",
    "const char *p = t + strlen(t); while (p > t && p[-1] != 'e') p--; r = p - t;",
    "enum { K = 5 }; struct Own { int v[K]; }; struct Own own = {{1, 2}}; r = own.v[1] + K;",
    'char z[32]; int k = 2; r = snprintf(z, 32, "%d %d", (int)a * 100, k - 3);',
    "int z[2] = {0, 0}, i = 0; z[i++] += 5; z[i] -= 2; r = z[0] * 10 + z[1] + i;",
    "unsigned h = 1; for (size_t n = N; n--;) h = h * 16777619 ^ (unsigned)x[n]; r = h;",
    "Small s = {3}; s.bits = s.bits + 1; r = narrow(s.bits) + ~(a + 1);",
    "int i = 0; do if (++i == 2) continue; else r += i; while (i < 4 && a > (i));",
]
ONLY_IN_CXX = [
    "int k = 1, j = 2; const int &m = k, &n = std::max(k, j); k = 4, j = 7; r = m * 10 + n;",
    "count = 0; { Guard g = Guard(1); const Guard &h = a ? Guard(1) : Guard(2);"
    " g = Guard(2); r = count; }",
    "int k = 1; r = which(x[0] + 1) + which(1 + 1) + which(-k) + which(k ? k : 0)"
    " + 10 * which(a + 1);",
    "auto k = x[0] + 1; r = sizeof k + std::max(k - 1, 0) + std::max(x[0] + 1, x[1]);",
    "int i = 0, k; std::stringstream s; s << i++ << i++ << std::hex << x[0] * 3; s >> k; r = k;",
    "std::vector<int> v(1); int &k = v[0]; k = 3;"
    " std::atomic<long> big(7); int j = big; r = v[0] + j;",
    "Point p = {.x = 1, .y = (short)a}; auto &same = r; same = p.y;",
    "std::vector<uint8_t> v(a * 100); std::vector<bool> b(2); r = v.size() + b.size();",
    "int type = 2; r = (type) * a + (B)(Word)(a * 100) + which(0) * 2;",
    "std::string s; s.append(t + std::string(2, 'o')); r = s.size();",
    "using other::min; r = min(1, 2);",
    "auto f = [&](int k) { if (k) return k + 1; return 0; }; short s(a); r = f(s);",
    "int k = 1, j = 2; (a ? k : j) = 5; std::map<int, int> m; m[a + 1] = k; r = m[6];",
    "for (std::string s : {t, t}) r += s.size(); for (short k : {a, a + 1}) r += k;",
]
REFUSED_IN_CXX = [
    "for (short k : std::vector<int>{x[2]}) r = k;",
    "r = [&]() -> short { return a * 10000; }();",
    "Guard g = a * 10000; r = 0;",
    "delete new short(a * 10000); r = 0;",
    "std::map<int, int> m; m[a << 32] = 1; r = 0;",
    "try { r = narrow(a * 100); } catch (...) { r = -1; }",
    "std::atomic<long> big(1L << 30); short k = big; r = k;",
    "std::atomic<long> big(300); r = narrow(big);",
    "Point p = {.x = 1, .y = a << 20}; r = p.y;",
    "auto k = x[2] + 1; r = k;",
]


def wrapper(project, language, blocks=()):
    plain = [
        f"static inline int64_t plain{index}({PARAMETERS}) {{ int64_t r = 0; {block} return r; }}"
        for index, block in enumerate(blocks)
    ]
    plugin = Plugin("meaning", extra_cflags="-O0", extra_include_paths="include")
    header = IN_C + IN_CXX * (language == "c++") + "\n".join(plain)
    project.write("include/library.h", header)
    plugin.include("library.h", language)
    return plugin


@pytest.mark.parametrize("language", ["c", "c++"])
def test_blocks_agree_with_plain_functions(project, language):
    blocks = IN_BOTH + ONLY_IN_CXX * (language == "c++")
    refused = REFUSED_IN_CXX if language == "c++" else ["Small s = {7}; s.bits++; r = 0;"]
    plugin = wrapper(project, language, blocks)
    for index, block in enumerate(blocks + refused):
        plugin.op(f"wrapped{index}", SIGNATURE, cpu=f"{{ {block} }}")
    for index in range(len(blocks)):
        plugin.op(f"plain{index}", SIGNATURE, cpu=f"plain{index}(x, N, a, t)")
    ops = vars(plugin.load())
    for index, block in enumerate(blocks):
        assert ops[f"wrapped{index}"](*ARGUMENTS) == ops[f"plain{index}"](*ARGUMENTS), block
    for index in range(len(blocks), len(blocks + refused)):
        with pytest.raises(ValueError, match="does not fit|too large"):
            ops[f"wrapped{index}"](*ARGUMENTS)


@pytest.mark.parametrize(
    ("language", "block", "complaint"),
    [
        ("c", "r = strlen(t) == -1;", "never negative"),
        ("c++", "r = EOF != std::string(t).find('q');", "never negative"),
        ("c++", "std::thread([&] { r = narrow(a); }).join();", "Start threads in a function"),
        ("c++", "r = [&]() noexcept { return narrow(a); }();", "Take out noexcept"),
    ],
)
def test_what_a_check_would_change_is_refused(project, language, block, complaint):
    plugin = wrapper(project, language)
    plugin.op("f", SIGNATURE, cpu=f"{{ {block} }}")
    with pytest.raises(BuildError, match=complaint):
        plugin.load()
