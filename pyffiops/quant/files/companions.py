"""The files that go with a model's weights."""

from pathlib import Path

from pyffiops.quant.files.checkpoints import COMPANIONS


def find(folder: Path) -> dict[str, bytes]:
    paths = {path for pattern in COMPANIONS for path in folder.glob(pattern) if path.is_file()}
    return {
        path.name: path.read_bytes()
        for path in sorted(paths)
        if not path.name.startswith(".") and ".index." not in path.name
    }
