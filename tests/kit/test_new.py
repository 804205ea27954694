import pytest

import pyffiops
import pyffiops.testing
from pyffiops import stubs
from pyffiops.cli import main


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("existing", ["setup.py", "kernels", "tests/test_ops.py"])
def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, capsys, existing):
    (tmp_path / existing).parent.mkdir(exist_ok=True)
    (tmp_path / existing).write_text("mine")
    before = contents(tmp_path)
    assert main(["new", str(tmp_path)]) == 1
    assert existing in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["3d", "class", "json", "numpy", "---"])
def test_an_unusable_name_is_refused_and_can_be_replaced(tmp_path, capsys, name):
    assert main(["new", str(tmp_path / name)]) == 1
    assert "--name" in capsys.readouterr().err
    assert not contents(tmp_path)
    assert main(["new", str(tmp_path / name), "--name", "fine"]) == 0
    assert (tmp_path / name / "src" / "fine" / "__init__.py").is_file()


def test_the_package_passes_without_cuda_and_keeps_a_stub_of_its_own(shell):
    shell.environment["PYFFIOPS_CUDA"] = "0"
    shell.script("pyffiops new 'My Ops'")
    shell.folder /= "My Ops"
    stub = shell.folder / "src" / "my_ops" / "libmy_ops.pyi"
    shell.python("setup.py", "build_ext", "--inplace")
    assert stub.read_text().startswith(stubs.MARK)

    stub.write_text("# mine\n")
    shell.python("setup.py", "build_ext", "--inplace")
    shell.python("setup.py", "clean")
    shell.script("python -m pip install --no-build-isolation .")
    assert stub.read_text() == (shell.site / "my_ops" / stub.name).read_text() == "# mine\n"
    assert "2 passed" in shell.python("-m", "pytest")


@pytest.mark.gpu
def test_the_templates_cuda_kernels_pass(tmp_path):
    assert main(["new", str(tmp_path / "fresh")]) == 0
    library = pyffiops.load("fresh", sorted(tmp_path.glob("fresh/kernels/*")), with_cuda=True)
    assert pyffiops.testing.check(library, devices=["cuda"], calls=30).passed == ["axpy"]
