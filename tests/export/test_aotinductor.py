"""AOTInductor's packages, run by a C++ program."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from export.exporting import linking, run_program
from export.model import FEATURES, QUANT_OPS, make_model
from support.building import PLUGINS, compile_cuda, run_tool

import pyffiops

pytestmark = pytest.mark.posix
torch = pytest.importorskip("torch")


def build_runner(target, *options):
    home = Path(torch.__file__).parent
    libraries = ["-ltorch", "-ltorch_cpu", "-lc10", *["-ltorch_cuda"] * bool(torch.version.cuda)]
    source = Path(__file__).with_name("run_package.cpp")
    if not (compiled := target.with_name("run_package.o")).exists():
        run_tool("g++", "-std=c++20", f"-I{home}/include", "-c", source, "-o", compiled)
    run_tool(
        *("g++", compiled, "-Wl,--no-as-needed", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib"),
        *(option for each in options for option in (libraries if each is torch else [each])),
        *("-ldl", "-o", target),
    )
    return target


@pytest.fixture(scope="module")
def runner(built):
    return build_runner(built / "run_package", torch)


@pytest.fixture(autouse=True)
def private_inductor_cache(built, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(built / "inductor"))


def inputs(columns, device):
    return [
        ((torch.arange(rows * columns) % 7 - 2) / 4).view(rows, columns).to(device)
        for rows in (2, 5, 33)
    ]


def package(model, columns, path, device="cpu"):
    batch = {0: torch.export.Dim("batch", min=2, max=1024)}
    program = torch.export.export(model, (inputs(columns, device)[1],), dynamic_shapes=(batch,))
    settings = {  # which only make it compile sooner
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
        "cpp.vec_isa_ok": False,
    }
    return torch._inductor.aoti_compile_and_package(
        program, package_path=str(path), inductor_configs=settings
    )


def expected(model, columns, device="cpu"):
    outputs = (torch.utils._pytree.tree_leaves(model(x)) for x in inputs(columns, device))
    return [each.double().flatten().tolist() for results in outputs for each in results]


def results(*command):
    return [list(map(float.fromhex, line.split())) for line in run_program(*command).splitlines()]


def libraries_in(*folders):
    return [path for folder in folders for path in folder.glob("*.so")]


@pytest.fixture(scope="module")
def quant_folder(deploy):
    return deploy("quant", *(f"--op={name}" for name in QUANT_OPS))


def test_fake_mode_takes_a_quantized_layer_s_real_weight(gating):
    """As it must when AOTInductor compiles a model."""
    packed = make_model(gating).up.packed
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert packed.view(torch.int8).shape == packed.shape


@pytest.mark.slow
def test_a_quantized_model_with_a_dynamic_batch(runner, gating, quant_folder, deploy, tmp_path):
    model, folders = make_model(gating), (quant_folder, deploy(gating))
    command = (package(model, FEATURES, tmp_path / "model.pt2"), "cpu", FEATURES)
    assert results(runner, *command, *libraries_in(*folders)) == expected(model, FEATURES)
    assert "Could not find schema" in run_program(runner, *command, status=1)
    for order in ([torch, *linking(*folders)], [*linking(*folders), torch]):
        linked = build_runner(runner.with_name("linked"), *order)
        assert results(linked, *command) == expected(model, FEATURES)


@pytest.mark.slow
def test_writes_lists_seeds_and_sizes_from_data(runner, language, wide, deploy, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            a, b = x[:, 0].clone(), x[:, 1].clone()
            language.swap(a, b)
            language.scale_([a, b], x[0, :1])
            sums, sizes = language.add_each([a, x], [b, x])
            low, high = language.split(x[0], out=(torch.empty(2), torch.empty(2)))
            seen = torch.zeros_like(x)
            both = wide.pair(a, True)
            product = language.matmul(x.double(), x[:1].double().expand(4, 4), x[1].double())
            at, values = wide.nonzero(x[:, 2])
            cast = wide.cast(a, torch.float64)
            made = language.iota([x.shape[0], 2], like=x)
            drawn = torch.full((1,), wide.seeded(a, seed=7))
            return *sums, sizes, low, high, *both, product, at, values, cast, made, drawn, seen

    path = package(Model(), 4, tmp_path / "model.pt2")
    libraries = libraries_in(deploy(language), deploy(wide))
    assert results(runner, path, "cpu", 4, *libraries) == expected(Model(), 4)


@pytest.mark.slow
def test_an_empty_list_is_refused(language, tmp_path):
    """The runtime would pass None, which for `ints` means its default."""

    class Model(torch.nn.Module):
        def __init__(self, call):
            super().__init__()
            self.call = call

        def forward(self, x):
            return x + 1, self.call(x)

    calls = {
        "ints": lambda x: language.echo(1, 0.5, False, "", ints=[], like=x),
        "shape": lambda x: language.iota([], like=x),
        "xs": lambda x: language.add_each([], [], like=x).sizes,
    }
    for name, call in calls.items():
        with pytest.raises(Exception, match=f"{name} is empty, which AOTInductor cannot pass on"):
            package(Model(call), 4, tmp_path / "model.pt2")


@pytest.mark.gpu
def test_on_a_gpu(quant_folder, deploy, built, tmp_path):
    with ThreadPoolExecutor() as pool:
        runner = pool.submit(build_runner, built / "on_gpu", torch)
        plugin = compile_cuda(tmp_path / "libgating.so", PLUGINS / "gating.cu", "-arch=native")
        model = make_model(pyffiops.register(plugin), "cuda")
        libraries = pool.submit(lambda: libraries_in(quant_folder, deploy(plugin)))
        path = package(model, FEATURES, tmp_path / "model.pt2", "cuda")
    found = results(runner.result(), path, "cuda", FEATURES, *libraries.result())
    assert found == expected(model, FEATURES, "cuda")
