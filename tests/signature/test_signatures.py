import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.building import compile_text

import pyffiops
from pyffiops.signature import SignatureError, parse
from pyffiops.signature.shapes import output_shapes

# Each faulty signature has ⚑ where the caret belongs.
FAULTS = [
    ("⚑x: float32[N]", "a signature reads"),
    ("⚑(x: float32[N]", "never closed"),
    ("(x: float32[N]) ⚑=> (y: float32[N])", "a signature reads"),
    ("(⚑x)", "needs a name and a type"),
    ("(é: int, x: ⚑float33[N])", "float33 is not a dtype"),
    ("(x: ⚑float32)", "a type is an array"),
    ("(x: T[N]) -> (y: T[⚑M])", "nothing binds M"),
    ("(x: T[⚑N + M])", "nothing binds N"),
    ("(x: T[⚑N // 2])", "nothing binds N"),
    ("(x: T[N]) -> (⚑y: U[N])", "nothing binds the dtype U"),
    ("(x: T[*A, *⚑B])", "at most one group"),
    ("(x: T[⚑_])", "only an output"),
    ("(x: T[N]) -> (y: T[⚑...])", "free axes"),
    ("(x: T[*S]) -> (y: T[⚑S])", "S stands for variadic axes"),
    ("(x: T[N], y: T[⚑N / 2])", "or use // or cdiv"),
    ("(x: T[⚑__import__('os')])", "the functions are"),
    ("(x: T[N], b: T[M] | None) -> (y: T[⚑M])", "only an optional array binds M"),
    ("(xs: list[T[*S]]) -> (y: T[*⚑S])", "varies by list item"),
    ("(x: T[N]) -> (⚑ys: list[T[N]])", "list of inputs"),
    ("(f: float, x: T[⚑f])", "as in round(f)"),
    ("(x: T[N], ⚑out: int)", "reserved"),
    ("(⚑_x: int)", "begin with _"),
    ("(x: T[N]) -> (⚑x: T[N])", "used twice"),
    ("(n: int = ⚑1.5)", "literal int"),
    ("(n: int = ⚑9223372036854775808)", "64 bits"),
    ("(x: T[N] = ⚑None)", "only default"),
    ("(n: ⚑int | str)", "Write two parameters"),
    ("(n: int | None) -> (y: int8[⚑n])", "only an optional parameter binds n"),
    ("(n: ⚑tuple[int, float])", "a tuple holds only"),
    ("(n: tuple[int, int] = ⚑(1,))", "must be a tuple[int, int]"),
    ("(m: Literal['a'] = ⚑'b')", "one of the Literal's"),
    ("(x: ⚑Optional[T[N]])", "Optional[X] is spelt X | None"),
    ("(⚑x: Zeros[T[N]])", "only an output"),
    ("(⚑seed: Seed)", "keyword-only"),
    ("(x: ⚑Fortran[Strided[T[N]]])", "not both"),
    ("(⚑x: real(T)[N])", "nothing binds the dtype T"),
    ("(n: int) -> (y: int8[n] if ⚑n else None)", "Write n != 0"),
    ("(x: T[N]) -> (a: Dynamic[T[K]], b: T[⚑K])", "nothing binds K"),
    ("(x: T[N]) -> (⚑s: complex)", "Return complex128[()]"),
    ("(f: float) where ⚑f % 1 > 0", "f is a float"),
    ("(s: str) where ⚑s < 'a'", "a string can only be =="),
    ("(x: T[N]) -> (⚑y: Mut[T[N]])", "not Mut"),
    ("(x: T[N]) where ⚑N", "a condition is made of"),
    ("(x: T[N]) where N > ⚑K", "nothing binds K"),
    ("(x: T[⚑-1])", "negative"),
    ("(*⚑args: int)", "not supported"),
    ("(x: T[N], k: int) -> (y: T[⚑1 << k])", "Write (1) * 2 ** (k)"),
    ("(x: T[N], z: float) -> (y: T[⚑int(N * z)])", "Write floor(N * z), ceil(N * z) or"),
    ("(x: T[N], z: float) -> (y: T[⚑math.ceil(N * z)])", "Write ceil(N * z)"),
    ("(x: T[N], z: float | None) -> (y: T[round(N * ⚑z)])", "but an output needs z"),
    ("(x: T[N]) -> (y: T[⚑abs(N - 3)])", "Write max(N - 3, -(N - 3))"),
    ("(x: T[N]) -> (y: T[⚑N ^ 1])", "set it in a PFO_SHAPE function"),
    ("(x: T[...]) -> (y: T[⚑x.shape[0]])", "Write shape(x)"),
    ("(n: int64[()]) -> (y: int8[⚑n])", "needs a Dynamic output"),
    ("(x: T[...] | None, z: T[N]) -> (y: T[*⚑shape(x)])", "but an output needs shape(x)"),
    ("(xs: list[T[N]]) where ndim(⚑xs) == 1", "the name of one input array"),
    ("(x: T[N]) where ⚑stride(x, 0) == 1", "declare it Strided"),
    ("(x: Strided[T[N]]) -> (y: T[⚑stride(x, 0)])", "only `where` can read a stride"),
    ("(x: Strided[T[N]]) -> (y: T[N] if ⚑stride(x, 0) == 1 else None)", "only `where`"),
    ("(x: T[N], s: T[N] | None) -> (y: T[N] if ⚑s else None)", "Write s is not None"),
    ("(t: bool, ⚑x: T[N] if t else None)", "where x is not None or not (t)"),
    ("(x: T[N, 3] | ⚑T[N, 4])", "where C in (3, 4)"),
    ("(x: T[1] | ⚑T[*S])", "differ in their number of axes"),
    ("(x: float32[N] | ⚑float64[M, N])", "Write a dtype variable"),
    ("(x: Mut[T[N]] | ⚑T[M, N])", "the same modifiers"),
    ("(x: Mut[T[N] | ⚑None])", "None stands outside"),
    ("(x: T[N, ⚑H * D] | T[N, H, D])", "Add a parameter such as H: int"),
    ("(x: T[N] | T[B, N]) -> (y: T[⚑B])", "Write *shape(x)"),
    ("(x: T[N] | T[B, N], w: T[⚑B + N + K])", "nothing binds B"),
    ("(x: T[N]) -> (⚑y: T[N] | T[N, 1])", "Write X if CONDITION else Y"),
    ("(x: T[N], y: T[N, 1] if ⚑N > 2 else T[N])", "cannot depend on the axis N"),
    ("(t: bool, x: ⚑T[N] if t else T[N, 1] | None)", "Add brackets"),
    ("(t: bool, x: ⚑(T[N] if t else T[N, 1]) | T[()])", "`if` stands outside a union"),
    ("(⚑xs: list[T[N] | T[M, N]])", "Write list[T[*S]]"),
    ("(k: ⚑int | float)", "Write float"),
    ("(k: ⚑int | tuple[int, int])", "Write the list or the tuple alone"),
    ("(k: ⚑int | Mut[int8[N]])", "cannot stand for a Mut array"),
    ("(k: int | int8[N]) -> (y: int8[⚑k])", "only an optional parameter binds k"),
    ("(k: int | int8[N]) -> (y: int8[⚑N])", "only an optional array binds N"),
    ("(k: float | T[N]) -> (⚑y: T[1])", "only an array that may be absent binds the dtype T"),
    ("(x: T[N]) -> (a: Dynamic[T[K]], b: list[Dynamic[T[⚑K]]])", "only lists can share it"),
]


@pytest.mark.parametrize(("marked", "reason"), FAULTS)
def test_a_fault_gets_a_reason_and_a_caret(marked, reason):
    text = marked.replace("⚑", "")
    with pytest.raises(SignatureError) as caught:
        parse(text)
    message, shown, caret = str(caught.value).splitlines()
    assert reason in message
    assert (shown.strip(), caret.index("^") - 4) == (text, marked.index("⚑"))


@pytest.mark.parametrize(
    ("fits", "too_much", "limit"),
    [
        (lambda n: f"(x: T[{'1, ' * n}])", 33, "32 axes"),
        (lambda n: f"({', '.join(f'a{i}: int' for i in range(n))})", 65, "64 parameters"),
        (lambda n: "(" + " " * (n - 2) + ")", 8193, "8192 bytes"),
        (lambda n: f"(x: T[{'(' * (n - 2)}1{')' * (n - 2)}])", 33, "32 levels"),
        (lambda n: f"(x: T[{'+'.join('1' * n)}])", 33, "32 levels"),
    ],
)
def test_limits_are_exact(fits, too_much, limit):
    assert parse(fits(too_much - 1)).text
    for size in (too_much, 100 * too_much):
        with pytest.raises(SignatureError, match=f"{limit}|8192 bytes"):
            parse(fits(size))


def test_register_names_the_op_of_a_bad_signature(tmp_path):
    text = '#include <pyffiops.h>\nPFO_OP(broken, "(x: T[N]) -> (y: T[M])");'
    with pytest.raises(pyffiops.LoadError, match=r"op broken: nothing binds M.*\n.*\n {23}\^$"):
        pyffiops.register(compile_text(tmp_path / "libbad.so", text))


def cdiv(a, b):
    return -(-a // b)


def drop(run, axes):
    axes = [range(len(run))[axis] for axis in np.atleast_1d(np.array(axes, int))]
    require(len(set(axes)) == len(axes))
    return tuple(size for axis, size in enumerate(run) if axis not in axes)


def replace(run, axis, size):
    changed = list(run)
    changed[axis] = size
    return tuple(changed)


def same(*values):
    if len(set(values)) > 1:
        raise ValueError
    return values[0]


def require(condition):
    return same(bool(condition), True)


# Each output shape, for (x: T[*A], y: T[*B], i: int, j: int, k: list[int]), with its meaning.
OUTPUTS = {
    "[*broadcast(A, B)])": lambda A, B, i, j, k: np.broadcast_shapes(A, B),
    "[*drop(A, i), *B])": lambda A, B, i, j, k: (*drop(A, i), *B),
    "[*drop(A, k)])": lambda A, B, i, j, k: drop(A, k),
    "[A[i], k[j], len(B)])": lambda A, B, i, j, k: (A[i], k[j], len(B)),
    "[*A[i:], *k[:j], *(*B, 2)[i:j]])": lambda A, B, i, j, k: (*A[i:], *k[:j], *(*B, 2)[i:j]),
    "[i // j + 4, i % j + 4, cdiv(i, j) + 4])": lambda A, B, i, j, k: (
        (i // j + 4, i % j + 4, cdiv(i, j) + 4)
    ),
    "[max(i, j, 1), min(i, j) * -2, prod(k) - prod(A)])": lambda A, B, i, j, k: (
        (max(i, j, 1), min(i, j) * -2, int(np.prod(k)) - int(np.prod(A)))
    ),
    "[()]) where A[1:] == B[1:] and -2 <= i < j": lambda A, B, i, j, k: (
        () * require(A[1:] == B[1:] and -2 <= i < j)
    ),
    "[i if A == B or j in (1, -2) else 2, *(A if not i > 0 else B)])": lambda A, B, i, j, k: (
        (i if A == B or j in (1, -2) else 2, *(A if not i > 0 else B))
    ),
    "[()]) where (j == 0 or i // j > 0 and j not in (1, 3)) and -2.5 < i": lambda A, B, i, j, k: (
        () * require((j == 0 or (i // j > 0 and j not in (1, 3))) and i > -2.5)
    ),
    "[*replace(A, i, j + 2), *replace(k, -1, i & j & 7)])": lambda A, B, i, j, k: (
        (*replace(A, i, j + 2), *replace(k, -1, i & j & 7))
    ),
    "[*shape(y), ndim(x)] if ndim(x) > i else T[shape(x)[j]])": lambda A, B, i, j, k: (
        (*B, len(A)) if len(A) > i else (A[j],)
    ),
    "[*A] if i // j > 0 else T[2] if A == B else None)": lambda A, B, i, j, k: (
        A if i // j > 0 else (2,) if A == B else None
    ),
    "[()]) where A != B and i != j and i >= len(k) and j > 0": lambda A, B, i, j, k: (
        () * require(A != B and i != j and i >= len(k) and j > 0)
    ),
}
# Each pair of inputs, with the output shape that it implies for shapes a and b.
INPUTS = {
    "(x: T[*S, 2*G], y: T[G, ...]) -> (z: T[G, *S])": lambda a, b: (
        (same(a[-1], 2 * b[0]) // 2, *a[:-1])
    ),
    "(x: T[N + 1, *S], y: T[*S, N]) -> (z: T[N])": lambda a, b: (
        (same(a[0] - 1, b[-1]),) * require(a[1:] == b[:-1])
    ),
    "(x: T[*drop(S, 0)], y: T[*S]) -> (z: T[S[0]])": lambda a, b: (b[0],) * require(a == b[1:]),
    "(x: T[2, N], y: T[N] | None) -> (z: T[N])": lambda a, b: (
        b * require(a == (2, b[0]) and len(b) == 1)
    ),
    "(x: T[*S, M + 1], y: T[2 - K]) -> (z: T[M, K])": lambda a, b: (
        (a[-1] - 1, 2 - b[0]) * require(len(b) == 1)
    ),
    "(x: T[H * (D - 1), ...], y: T[D - 1]) -> (z: T[H, D])": lambda a, b: (
        (h := a[0] // max(b[0], 1), b[0] + 1) * require(len(b) == 1 and h * b[0] == a[0])
    ),
    "(x: T[N, H * D] | T[N, H, D], y: T[D, ...]) -> (z: T[N, H, *shape(x)])": lambda a, b: (
        (a[0], h := a[1] // max(b[0], 1) if len(a) == 2 else a[1], *a)
        * require(a[1:] in ((h, b[0]), (h * b[0],)))
    ),
    "(x: T[N] | T[B, N], y: T[()] | T[N, *S]) -> (z: T[B] | None) where B != 1": lambda a, b: (
        (require(len(a) in (1, 2) and b[:1] in ((), a[-1:]) and a[:-1] != (1,)) and a[:-1]) or None
    ),
    "(x: T[M, N + 1] if ndim(y) == 1 else T[N, *S, M], y: T[...]) -> (z: T[M, N])": lambda a, b: (
        (a[0], a[1] - 1) * require(len(a) == 2)
        if len(b) == 1
        else (a[-1], a[0]) * require(len(a) > 1)
    ),
    "(x: T[()], y: T[N, N]) -> (z: T[N])": lambda a, b: (
        (same(*b),) * require((len(a), len(b)) == (0, 2))
    ),
}
HEAD = "(x: T[*A], y: T[*B], i: int, j: int, k: list[int]) -> (z: T"
OVERFLOWS = "(i: int, j: int) -> (a: bool[0 * (i + j), 0 * (i - j), 0 * (i * j), 0 * (i // j)])"
LISTS = (
    "(xs: list[T[*S, N]], ys: list[T[*S]] | None, n: int | None) -> "
    "(zs: list[T[*S, N if n is None else n]]) where len(S) < 2 or S[0] != N"
)
CHOICES = (
    "(x: T[M + 1, H * D], y: T[W] | None, D: int, t: bool, s: tuple[int, int], k: list[int] | None)"
    " -> (a: T[M if t else H, *s], b: T[s[1] - M] if t else None, c: T[W, 2] | None,"
    " d: T[*k] | None, count: int) where D in (1, 2) or s[0] == s[1] == D"
)
ITEMS = (
    "(xs: list[T[2*N, ...]], ys: list[T[*S]], t: bool) -> "
    "(a: T[len(xs), len(ys)], zs: list[T[*(S if t else S[1:])]]) where len(xs) <= len(ys) + 1"
)
DYNAMIC = "(x: T[N], k: list[int]) -> (z: Dynamic[T[K, N + 1, K]])"
FLOATS = (
    "(p: float, q: float | None, m: Literal['a', 'b']) where 0 <= p < 1 and (m == 'a' or p != q)"
)
KERNELS = """#include <pyffiops.h>
static int run(const PfoCall *call) { return !call; }
static int allocate(const PfoCall *call) {
    return !pfo_allocate(call, 2, pfo_list_size(call, 1), pfo_list_ints(call, 1));
}"""


@pytest.fixture(scope="module")
def ops(built):
    texts = [*(HEAD + output for output in OUTPUTS), *INPUTS, OVERFLOWS, LISTS, FLOATS]
    texts += [CHOICES, ITEMS, DYNAMIC]
    lines = [KERNELS]
    for number, text in enumerate(texts):
        binding = "T=uint8" if "T[" in text else ""
        kernel = "allocate" if text == DYNAMIC else "run"
        lines.append(
            f'PFO_OP(op{number}, "{text}"); PFO_KERNEL(op{number}, cpu, "{binding}", {kernel});'
        )
    library = pyffiops.register(compile_text(built / "libshapes.so", "\n".join(lines)))
    return {text: getattr(library, f"op{number}") for number, text in enumerate(texts)}


def check(op, meaning, **arguments):
    """The call, the shape rules in Python and the meaning must all agree."""
    signature, call = op.description.signature, dict(arguments)
    for parameter in (p for p in signature.parameters if p.array):
        call[parameter.name] = each(arguments[parameter.name], lambda s: np.zeros(s, "uint8"))
    try:
        expected = meaning(*arguments.values())
        expected = expected if len(signature.outputs) > 1 else [expected]
        each(expected, lambda shape: require(all(size >= 0 for size in shape)))
    except (ValueError, IndexError, ZeroDivisionError):
        with pytest.raises(ValueError, match=op.__name__):
            op(**call)
        with pytest.raises(ValueError):
            output_shapes(signature, arguments)
    else:
        found = list(op(**call)) if len(signature.outputs) > 1 else [op(**call)]
        assert each(found, lambda output: getattr(output, "shape", None)) == expected
        assert output_shapes(signature, arguments) == expected


def each(value, change):
    """Change a shape or an array, or those in lists."""
    if isinstance(value, list):
        return [each(item, change) for item in value]
    return None if value is None else change(value)


shapes = st.lists(st.integers(0, 2), max_size=3).map(tuple)
small = st.integers(-4, 4)


@pytest.mark.parametrize("output", OUTPUTS)
@given(x=shapes, y=shapes, i=small, j=small, k=st.lists(st.integers(-2, 3), max_size=3))
def test_expressions_mean_what_they_do_in_python(ops, output, x, y, i, j, k):
    check(ops[HEAD + output], OUTPUTS[output], x=x, y=y, i=i, j=j, k=k)


@pytest.mark.parametrize("text", INPUTS)
def test_input_axes_bind_and_agree(ops, text):
    every = [shape for ndim in range(4) for shape in np.ndindex((3,) * ndim)]
    for x in every:
        for y in every:
            check(ops[text], INPUTS[text], x=x, y=y)


@settings(max_examples=400)
@given(
    xs=st.lists(shapes, max_size=2),
    ys=st.none() | st.lists(shapes, max_size=2),
    n=st.none() | st.integers(-1, 2),
    is_tidy=st.booleans(),
)
def test_lists_and_optional_attributes_mean_the_same_in_c_and_python(ops, xs, ys, n, is_tidy):
    if is_tidy:
        xs, ys = [(*x, 2) for x in xs], ys and xs

    def meaning(xs, ys, n):
        require(len({x[-1] for x in xs}) <= 1 and ys in (None, [x[:-1] for x in xs]))
        require(all(len(x) < 3 or x[0] != x[-1] for x in xs))
        return [(*x[:-1], x[-1] if n is None else n) for x in xs]

    check(ops[LISTS], meaning, xs=xs, ys=ys, n=n)


@given(
    xs=st.lists(st.sampled_from([(), (0,), (1,), (2,), (2, 3), (2, 0, 1)]), max_size=3),
    ys=st.lists(shapes, max_size=2),
    t=st.booleans(),
)
def test_list_items_bind_shared_axes_and_vary_in_the_rest(ops, xs, ys, t):
    def meaning(xs, ys, t):
        require(len({x[0] for x in xs}) <= 1 and all(x[0] % 2 == 0 for x in xs))
        require(len(xs) <= len(ys) + 1)
        return [(len(xs), len(ys)), [y if t else y[1:] for y in ys]]

    check(ops[ITEMS], meaning, xs=xs, ys=ys, t=t)


@settings(max_examples=300)
@given(
    x=st.tuples(st.sampled_from([1, 2, 0]), st.sampled_from([6, 0, 3])),
    y=st.sampled_from([None, (0,), (3,), ()]),
    size=st.sampled_from([1, 2, 3, 0]),
    t=st.booleans(),
    s=st.sampled_from([(3, 3), (2, 0), (0, 1), (0, 0), (-1, 2)]),
    k=st.sampled_from([None, (), (2, 0), (-1,)]),
)
def test_switches_tuples_and_absent_sizes_mean_the_same_in_c_and_python(ops, x, y, size, t, s, k):
    def meaning(x, y, D, t, s, k):
        require(D in (1, 2) or s[0] == s[1] == D)
        require(x[0] > 0 and x[1] % D == 0 and y != ())
        M, H = x[0] - 1, x[1] // D
        return [(M if t else H, *s), (s[1] - M,) if t else None, y and (*y, 2), k, None]

    check(ops[CHOICES], meaning, x=x, y=y, D=size, t=t, s=s, k=k)


def test_a_kernel_chooses_just_the_sizes_that_python_leaves_open(ops):
    op, x = ops[DYNAMIC], np.zeros(1, "uint8")
    assert output_shapes(op.description.signature, {"x": x.shape, "k": ()}) == [(None, 2, None)]
    for k in (shape for ndim in range(5) for shape in np.ndindex((3,) * ndim)):
        if len(k) == 3 and k[1:] == (2, k[0]):
            assert op(x, k).shape == k
        else:
            with pytest.raises(pyffiops.KernelError, match=op.__name__):
                op(x, k)


@pytest.mark.parametrize("m", "ab")
def test_floats_and_strings_compare_as_in_python(ops, m):
    values = [0.0, -0.0, 0.5, 1.0, -1e-300, float("inf"), float("nan")]
    for p, q in itertools.product(values, [*values, None]):
        arguments = ops[FLOATS].description.signature, {"p": p, "q": q, "m": m}
        if 0 <= p < 1 and (m == "a" or p != q):
            assert ops[FLOATS](p, q, m) is None
            assert output_shapes(*arguments) == []
        else:
            with pytest.raises(ValueError, match=f"the condition .* fails.* p = {p}"):
                ops[FLOATS](p, q, m)


edges = st.sampled_from([0, 1, -1, 2, 2**31, -(2**32), 2**62, 2**63 - 1, -(2**63)])


@given(i=edges, j=edges)
def test_overflow_and_division_by_zero_are_value_errors(ops, i, j):
    def meaning(i, j):
        return (0,) * 4 * require(all(-(2**63) <= v < 2**63 for v in (i + j, i - j, i * j, i // j)))

    check(ops[OVERFLOWS], meaning, i=i, j=j)
