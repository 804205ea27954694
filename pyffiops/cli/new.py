"""`pyffiops new`."""

import argparse
import json
import keyword
import os
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

import pyffiops

_TEMPLATE = Path(pyffiops.__file__).with_name("template")
_PLACEHOLDER = "__package__"
# What the new package needs in order to build and be tested, and so must not hide or replace.
_NEEDED = {"cffi", "numpy", "pip", "pycparser", "pyffiops", "pytest", "setuptools", "wheel"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where to write the package")
    parser.add_argument("--name", help="its name in Python (default: from the folder's)")
    parser.add_argument(
        "--pyffiops-url",
        metavar="URL",
        help="where the package gets pyffiops (default: where this one was installed from)",
    )


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    name = arguments.name or re.sub(r"[^a-z0-9]+", "_", folder.resolve().name.lower()).strip("_")
    _check_name(name)
    files = _files(folder, name, _requirement(arguments.pyffiops_url or _own_url()))
    if obstacles := _obstacles(list(files)):
        raise FileExistsError(
            f"nothing was written, because this exists already: {', '.join(obstacles)}. "
            "Choose another folder."
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    print(
        f"Wrote the package {name}. To build and test it:\n\n"
        f"    cd {shlex.quote(str(folder))}\n"
        "    python -m pip install . pytest\n"
        "    python -m pytest"
    )
    return 0


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII) or keyword.iskeyword(name):
        raise ValueError(f"{name!r} cannot name a Python package. Give another with --name.")
    if name in sys.stdlib_module_names or name.lower() in _NEEDED:
        raise ValueError(f"{name!r} is the name of another module. Give another with --name.")


def _own_url() -> str:
    """Return the URL from which an installer gets the pyffiops that is running."""
    home = Path(pyffiops.__file__).resolve().parents[1]
    if (home / "build_cffi.py").is_file() and (home / "pyffiops" / "native").is_dir():
        return home.as_uri()  # a clone, as in an editable installation
    for distribution in metadata.distributions(name="pyffiops", path=[str(_TEMPLATE.parents[1])]):
        record = json.loads(distribution.read_text("direct_url.json") or "{}")
        if url := record.get("url"):
            if vcs := record.get("vcs_info"):
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            subdirectory = record.get("subdirectory")
            return f"{url}#subdirectory={subdirectory}" if subdirectory else str(url)
    raise ValueError(
        "the installer did not record where pyffiops came from, and PyPI does not have it. "
        "Give the URL of its repository, folder or wheel with --pyffiops-url."
    )


def _requirement(url: str) -> str:
    """Return a requirement that needs no escaping in TOML."""
    if not re.match(r"[a-z][a-z0-9+.-]+://", url):
        raise ValueError(f"{url!r} is not a URL, such as git+https://HOST/PATH or file:///PATH.")
    url = url.replace("+file:///", "+file://localhost/", 1)  # pip 24.0 refuses one with no host
    return "pyffiops @ " + quote(url, safe="%/:@#&=+?,[]${}")


def _files(folder: Path, name: str, requirement: str) -> dict[Path, str]:
    """Return the text of each file. A template's name ends in `.in`, and `dot-` means a dot."""
    files = {}
    for template in sorted(_TEMPLATE.rglob("*.in")):
        relative = str(template.relative_to(_TEMPLATE).with_suffix("")).replace("dot-", ".")
        text = template.read_text(encoding="utf-8").replace(_PLACEHOLDER, name)
        path = folder / relative.replace(_PLACEHOLDER, name)
        files[path] = text.replace('"pyffiops"', f'"{requirement}"')
    if not files:
        raise FileNotFoundError(f"{_TEMPLATE} holds no template. Install pyffiops again.")
    return files


def _obstacles(paths: list[Path]) -> list[str]:
    not_folders = {parent for path in paths for parent in path.parents if not parent.is_dir()}
    return sorted(str(path) for path in {*paths, *not_folders} if os.path.lexists(path))
