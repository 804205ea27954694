import json
import shutil
import tomllib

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


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "file:///a%20b/p.whl", "archive_info": {}}, "file:///a%20b/p.whl"),
        (
            {
                "url": "https://example.invalid/p",
                "vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "main"},
                "subdirectory": 'a "b"',
            },
            "git+https://example.invalid/p@abc#subdirectory=a%20%22b%22",
        ),
        (None, "file:///given"),
    ],
)
def test_the_package_gets_pyffiops_from_where_it_was_installed(shell, record, url):
    ignored = shutil.ignore_patterns("*.so", "*.pyd", "native")
    shutil.copytree(pyffiops.__path__[0], shell.site / "pyffiops", ignore=ignored)
    (information := shell.site / "pyffiops-0.2.0.dist-info").mkdir()
    if record:
        (information / "direct_url.json").write_text(json.dumps(record))
    else:
        assert "--pyffiops-url" in shell.script("pyffiops new mine", status=1)
        assert "not a URL" in shell.script("pyffiops new mine --pyffiops-url ../p", status=1)
    shell.script("pyffiops new mine" + ("" if record else f" --pyffiops-url {url}"))
    settings = tomllib.loads((shell.folder / "mine/pyproject.toml").read_text())
    assert settings["project"]["dependencies"] == [f"pyffiops @ {url}"]
    assert settings["build-system"]["requires"][1:] == [f"pyffiops @ {url}"]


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
