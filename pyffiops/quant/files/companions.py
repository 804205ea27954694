"""The files that go with a model's weights: all that its folder holds, except weights."""

import dataclasses
import shutil
import stat
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from pyffiops.quant.files.checkpoints import Checkpoint
from pyffiops.quant.files.tensors import CheckpointError, read_json

# Patterns are for paths from the model's folder, so 2_Dense/model.safetensors is not among these.
WEIGHTS = (
    *("model.safetensors", "model[.-]*.safetensors", "model.safetensors.index*.json"),
    *("pytorch_model.bin", "pytorch_model[.-]*.bin", "pytorch_model.bin.index*.json"),
)
"""What transformers' `save_pretrained` writes, or once wrote."""
_COPIES = (
    *("tf_model*.h5*", "flax_model*.msgpack*", "rust_model.ot", "*.gguf", "*.tflite"),
    *(
        "consolidated*.safetensors*",
        "consolidated*.pth",
        "original/*.pth",
        "original/*.safetensors",
    ),
    *("model*.onnx*", "onnx/*", "openvino/*", "coreml/*"),
    *("optimizer.pt", "checkpoint-[0-9]*/*"),
)
"""The same weights for other programs, and those of earlier steps of training."""
_BOOKKEEPING = (".git", ".cache", ".DS_Store", "._*", ".quantizing-*")


@dataclasses.dataclass
class Companions:
    paths: dict[str, Path] = dataclasses.field(default_factory=dict)
    """Files and folders by their paths from the model's folder, each after its parent."""
    left: list[str] = dataclasses.field(default_factory=list)
    """Other copies of the model, and links that lead nowhere."""

    def copy_to(self, folder: Path) -> None:
        for name, path in self.paths.items():
            if path.is_dir():
                (folder / name).mkdir()
            else:
                shutil.copyfile(path, folder / name)
                (folder / name).chmod(path.stat().st_mode & 0o777 | stat.S_IWUSR)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def find(checkpoint: Checkpoint) -> Companions:
    if checkpoint.repository:
        checkpoint.repository.download_all(ignoring=[*WEIGHTS, *_COPIES])
    home, found = checkpoint.folder(), Companions()
    kind = settings(home).get("model_type")

    def is_copy(name: str, path: Path) -> bool:
        if path.is_dir():
            return matches(f"{name}/", _COPIES) or (
                settings(path).get("model_type", "") == kind
                and any(matches(each.name, WEIGHTS) for each in path.iterdir())
            )
        return matches(name, (*WEIGHTS, *_COPIES))

    def visit(folder: Path, above: list[Path]) -> None:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(home).as_posix()
            if path in checkpoint.files or matches(path.name, _BOOKKEEPING):
                continue
            if matches(name, WEIGHTS) and name.endswith(".json"):
                continue
            if is_copy(name, path) or not (path.is_file() or path.is_dir()):
                found.left.append(name)
            elif path.is_file():
                found.paths[name] = path
            elif any(each.is_relative_to(path.resolve()) for each in above):
                found.left.append(name)  # a link to a folder that holds this one
            else:
                found.paths[name] = path
                visit(path, [*above, path.resolve()])

    visit(home, [home.resolve()])
    return found


def settings(folder: Path) -> dict[str, object]:
    """Return a folder's config.json, or nothing if it has none that can be read."""
    try:
        return read_json(folder / "config.json")
    except (OSError, CheckpointError):
        return {}
