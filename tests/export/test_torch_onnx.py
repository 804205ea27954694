"""`torch.onnx.export` of models that call ops gives what the models do."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from export.exporting import build_program, run_program
from export.model import FEATURES, QUANT_OPS, make_model
from support.building import WARNINGS, compile_files

import pyffiops

torch = pytest.importorskip("torch")
pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
from export.onnx_models import as_reals, options_for, run, session_of  # noqa: E402

pytestmark = [pytest.mark.posix, pytest.mark.slow]
HERE = Path(__file__).parent
X = torch.arange(1.0, 7.0)
BATCH = {0: torch.export.Dim.DYNAMIC}


@pytest.fixture(scope="module")
def echoes(built):
    source = HERE / "echoes.cpp"
    return pyffiops.register(compile_files(built / "libechoes.so", source, "-std=c++17", *WARNINGS))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def to_onnx(model, example, **options):
    model = (
        model
        if isinstance(model, (torch.nn.Module, torch.export.ExportedProgram))
        else Calls(model).eval()
    )
    options = {"input_names": ["x"], "dynamic_shapes": [BATCH], "verbose": False} | options
    return torch.onnx.export(model, (example,), dynamo=True, **options).model_proto


def agree(function, folders, example, *others, exported=None):
    session = session_of(to_onnx(exported or function, example), options_for(*folders))
    for x in (example, *others):
        wanted = torch.utils._pytree.tree_leaves(function(x.clone()))
        wanted = [as_reals(torch.as_tensor(it).detach()) for it in wanted if it is not None]
        for index, pair in enumerate(zip(run(session, [x.numpy()]), wanted, strict=True)):
            np.testing.assert_array_equal(*pair, f"output {index}", strict=True)


@pytest.fixture(scope="module")
def stored(gating, deploy, tmp_path_factory):
    """The model, its file, and the libraries that it needs."""
    model, path = make_model(gating), tmp_path_factory.mktemp("onnx") / "model.onnx"
    names = {"input_names": ["x"], "output_names": ["y"]}
    example = (torch.ones(3, FEATURES),)
    torch.onnx.export(model, example, path, dynamo=True, dynamic_shapes=[BATCH], **names)
    folders = deploy(gating), deploy("quant", *(f"--op={name}" for name in QUANT_OPS))
    return model, path, [next(folder.glob("lib*_ops.so")) for folder in folders]


def expected(model, rows):
    x = torch.arange(rows * FEATURES).reshape(rows, FEATURES) / 64
    return model(x).flatten().tolist()


def test_the_c_api_runs_the_model(stored, onnxruntime_prefix, tmp_path):
    model, path, libraries = stored
    options = [f"-I{onnxruntime_prefix}/include/onnxruntime/core/session", "-lonnxruntime"]
    options += [f"-L{onnxruntime_prefix}/lib", f"-Wl,-rpath={onnxruntime_prefix}/lib"]
    program = build_program(tmp_path / "run", HERE / "onnxruntime_model.c", [], *options)
    for rows in (0, 1, 5):
        printed = run_program(program, path, rows, FEATURES, *libraries)
        assert list(map(float.fromhex, printed.split())) == expected(model, rows)
    assert "pyffiops.quant" in run_program(program, path, 1, FEATURES, libraries[0], status=1)


WITHOUT_PYFFIOPS = """
import sys
sys.modules["pyffiops"] = sys.modules["torch"] = None
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
for library in sys.argv[2:]:
    options.register_custom_ops_library(library)
x = np.arange(7 * 64, dtype="float32").reshape(7, 64) / 64
print(*onnxruntime.InferenceSession(sys.argv[1], options).run(None, {"x": x})[0].ravel().tolist())
"""


def test_the_python_api_runs_it_without_pyffiops(stored):
    model, path, libraries = stored
    command = [sys.executable, "-I", "-c", WITHOUT_PYFFIOPS, path, *libraries]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert list(map(float, printed.split())) == expected(model, 7)


def test_every_kind_of_quantized_layer(deploy):
    from pyffiops import quant

    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            kinds = [("fp8", None), ("q8_0", "int8"), ("q6_k", None), ("nf4", None)]
            dense = torch.nn.Linear(256, 8)
            self.layers = torch.nn.ModuleList(quant.Linear.from_linear(dense, *it) for it in kinds)
            self.table = quant.Embedding(9, 256, format="q4_0")
            self.table.packed.copy_(pyffiops.register("quant").quantize_q4_0(torch.randn(9, 256)))

        def forward(self, x):
            return [layer(self.table(x)) for layer in self.layers]

    agree(Layers().eval(), [deploy("quant")], torch.tensor([1, 8, 3]), torch.tensor([4]))


def test_forms_of_signature(language, wide, deploy):
    def calls(x):
        m, z = x.reshape(-1, 2), torch.complex(x, -x)
        sums = language.add_each([x, m], [x, m])
        count, imag, is_max = pyffiops.to_torch(wide.options)(size=(3, x.shape[0]), key=b"\xff\0")
        return (
            [*sums.sums, sums.sizes, count, imag, is_max],
            language.split(x).high,
            language.matmul(m.double(), m.double().T),
            language.echo(-(2**63), 0.1, False, "é", ints=[], strs=["", "b"], like=x),
            language.iota([2, x.shape[0]], like=x),
            language.convert(x, dtype=torch.int8),
            wide.pair(x, True, out=(False, None)).b,
            wide.magnitude(z, x),
            *wide.nonzero(x - 2),
            language.reverse(wide.nonzero(x - 2).values),
        )

    agree(calls, [deploy(language), deploy(wide)], X, X[:4], torch.full((8,), 2.0))


def test_numbers_for_arrays_and_several_shapes(forms, deploy):
    def calls(x):
        m = x.reshape(-1, 2)
        return (
            forms.top(m, 2),
            forms.top(m, m.shape[0] - 1),
            forms.top(m, m[:, 0].int() % 2),
            forms.times(0.1, x),
            forms.zoom(m, 1.5),
            forms.negate(m[None].permute(2, 0, 1)),
            *forms.per_head(m, x[:2]),
            *forms.moments(x, state=x),
        )

    agree(calls, [deploy(forms)], X, torch.arange(10.0))


def test_writes(language, wide, deploy):
    def calls(x):
        a, b, seen = x * 2, x + 1, torch.zeros(2, x.shape[0] // 2).T
        before = a.clone()
        language.swap(a, b)
        language.swap(a[:2], a[2:4])
        language.scale_([a, b], x[1:2])
        language.scale_([a, b], x[1:2])
        language.reverse(x, out=before[:])
        halves = x.clone()
        language.split(x, out=(halves[1::2].clone(), halves[: x.shape[0] // 2]))
        return a, b, before, halves, *wide.columns(x.reshape(-1, 2), seen), seen

    agree(calls, [deploy(language), deploy(wide)], X, torch.arange(10.0))


def test_numbers_keep_every_bit(echoes, deploy):
    def calls(x):
        rows, wide = x.shape[0], x.double() / 3
        return (
            *echoes.numbers(x, 0.1, 2**63 - 1),
            *echoes.numbers(x, -0.0, 2**53 + 1),
            *echoes.numbers(x, 0.0, 2**53 + 1),
            *echoes.numbers(x, math.inf, rows * 3),
            *echoes.numbers(x, 0.1 / rows - 1, 0),
            *echoes.numbers(x, rows, 0),
            *echoes.numbers(x, wide[0].item() * 0.7, x.long()[1].item()),
            echoes.second(wide, 0.1),
            echoes.second(wide, 1 / rows),
            echoes.second(x.long(), 2**53 + 1),
            echoes.second(x.long(), rows),
            echoes.seed_of(x, seed=2**64 - 3),
        )

    agree(calls, [deploy(echoes)], X, X[3:])


@pytest.mark.parametrize("is_exported_first", [False, True])
@pytest.mark.parametrize("scale", [lambda rows: rows**-0.5, lambda rows: rows], ids=["root", "int"])
def test_a_float_that_torch_has_fixed_is_not_used_at_other_sizes(
    scale, is_exported_first, echoes, deploy
):
    operator, shapes = pyffiops.to_torch(echoes.numbers), [{0: torch.export.Dim.AUTO}]
    model = Calls(lambda x: operator(x, scale(x.shape[0]), 0)[0]).eval()
    if is_exported_first:
        model = torch.export.export(model, (X,), dynamic_shapes=shapes)
    session = session_of(to_onnx(model, X, dynamic_shapes=shapes), options_for(deploy(echoes)))
    assert run(session, [X.numpy()])[0] == scale(6)
    with pytest.raises(Exception, match="invalid dimensions for input"):
        run(session, [X[:4].numpy()])


def test_draws_are_neither_merged_nor_folded(echoes, deploy):
    def calls(x):
        constant = torch.ones(2)
        tickets = [echoes.ticket(like=x), echoes.ticket(like=x)]
        seeds = [echoes.seed_of(it) for it in (constant, constant, x * model.weight)]
        return torch.cat([*tickets, *seeds])

    model = Calls(calls).eval()
    model.weight = torch.nn.Parameter(torch.ones(()))
    session = session_of(to_onnx(model, X), options_for(deploy(echoes)))
    draws = np.stack([run(session, [X.numpy()])[0] for _ in range(20)])
    assert len(set(draws.ravel())) == draws.size
    assert len(set(draws[:, 2:].ravel() % 2**32)) > 58  # a kernel may use only these bits


def test_branches_and_half_precision(language, echoes, deploy):
    def calls(x):
        branches = (lambda x: language.axpy(x, x, 0.1), lambda x: language.reverse(x))
        half = x.half()  # whose other operators onnxruntime runs in float32
        return torch.cond(x.sum() > 0, *branches, (x,)), echoes.width(
            half.sqrt()
        ).sqrt().float() > 1.5

    agree(calls, [deploy(language), deploy(echoes)], X, torch.zeros(3))


def test_a_program_that_was_exported_first(language, echoes, deploy):
    def calls(x):
        return language.axpy(x, x, 0.1), echoes.second(x.double(), 0.1)

    for strict in (False, True):
        program = torch.export.export(Calls(calls), (X,), dynamic_shapes=[BATCH], strict=strict)
        agree(calls, [deploy(language), deploy(echoes)], X, X[:2], exported=program)


def test_what_onnx_would_lose_is_refused(echoes, language):
    def checks(x):
        echoes.require_finite(x)
        return x + 1

    with pytest.raises(torch.onnx.OnnxExporterError, match="ONNX's optimizers would drop it"):
        to_onnx(checks, X)

    def overlaps(x):
        x = x.clone()
        language.swap(x[:3], x[2:5])
        return x

    with pytest.raises(torch.onnx.OnnxExporterError, match="both written, but overlap"):
        to_onnx(overlaps, X, dynamic_shapes=None)
    with pytest.raises(torch.onnx.OnnxExporterError, match="cannot check that it is in range"):
        to_onnx(lambda x: echoes.second(x.to(torch.int8), x.shape[0]), X)


@pytest.mark.gpu
def test_a_model_exported_from_cuda_runs_on_the_cpu(deploy):
    from pyffiops import quant

    layer, x = (
        quant.Linear.from_linear(torch.nn.Linear(64, 8).cuda(), "q4_0").eval(),
        torch.ones(3, 64),
    )
    model = to_onnx(Calls(layer).eval(), x.cuda())
    session = session_of(model, options_for(deploy("quant", "--op=linear_q4_0")))
    assert run(session, [x.numpy()])[0].tolist() == layer.cpu()(x).tolist()


CHOICES = {  # each with the sizes that choose as the example's 6 does, and some that do not
    "bool": (lambda n: {"b": n > 1}, (2, 9), (1,)),
    "remainder": (lambda n: {"b": n % 3 == 0}, (3, 9), (4,)),
    "text": (lambda n: {"s": "long" if n // 2 > 2 else ""}, (7, 9), (5,)),
    "list": (lambda n: {"ints": [1, 2] if n * n % 4 == 0 else [3]}, (2, 8), (7,)),
    "by a float": (lambda n: {"i": 1 if n**0.5 > 2.1 else 2}, (6,), (4,)),
}


@pytest.mark.parametrize(
    ("name", "is_exported_first"), [*((it, False) for it in CHOICES), ("remainder", True)]
)
def test_a_choice_is_not_used_at_sizes_that_choose_otherwise(
    name, is_exported_first, language, deploy
):
    choose, alike, others = CHOICES[name]
    model = calls = Calls(lambda x: language.echo(**choose(x.shape[0]), like=x)).eval()
    if is_exported_first:
        operator = pyffiops.to_torch(language.echo)
        calls = Calls(lambda x: operator(**choose(x.shape[0]), device=x.device))
        model = torch.export.export(calls, (X,), dynamic_shapes=[BATCH])
    session = session_of(to_onnx(model, X), options_for(deploy(language)))
    for x in map(torch.ones, alike):
        wanted = torch.utils._pytree.tree_leaves(calls(x))
        np.testing.assert_equal(run(session, [x.numpy()]), [np.asarray(it) for it in wanted])
    for x in map(torch.ones, others):
        with pytest.raises(Exception, match="the model was exported only for"):
            run(session, [x.numpy()])


def test_a_computed_number_is_exact_in_float16_and_beside_an_array(echoes, forms, deploy):
    def calls(x):
        above_a_tie = 1 + 2**-11 + 2**-30 * x.shape[0]
        return echoes.second(x.half(), above_a_tie), forms.times(1 / x.shape[0], x)

    agree(calls, [deploy(echoes), deploy(forms)], X, X[:3])
