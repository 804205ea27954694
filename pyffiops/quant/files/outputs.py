"""Makes a file or a folder appear whole or not at all, and decides what it may replace."""

import contextlib
import dataclasses
import filecmp
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from pyffiops.quant.files import companions, gguf_format, safetensors_format
from pyffiops.quant.files.tensors import BLOCKS, CheckpointError

IfExists = Literal["refuse", "replace", "compare"]
"""With "compare", an existing output is left alone, and refused if the new one differs from it."""


@dataclasses.dataclass(frozen=True)
class Output:
    path: Path
    if_exists: IfExists
    inputs: Sequence[Path]
    source_folder: Path | None
    names: Collection[str] = ()
    """If there are any, the output is a folder that is to hold these files and subfolders."""

    @contextlib.contextmanager
    def written(self) -> Iterator[Path]:
        """Yield a path to write, which becomes the output only if the block ends well."""
        try:
            target = self._target()
            self._check(target)
            scratch = Path(tempfile.mkdtemp(prefix=".quantizing-", dir=target.parent))
            new, old = scratch / "new", scratch / "old"
            try:
                if self.names:
                    new.mkdir()
                yield new
                for path in _files(new):
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
                self._check(target)  # again, since writing may have taken hours
                self._publish(new, target, old)
            finally:
                if os.path.lexists(old) and new.exists():
                    _put_back(old, target)
                shutil.rmtree(scratch, ignore_errors=True)
        except OSError as error:
            reason = error.strerror or error
            if error.filename in map(str, self.inputs):
                reason = f"{error.filename}: {reason}"
            raise CheckpointError(f"cannot write {self.path}: {reason}") from error

    def _is_free(self, path: Path) -> bool:
        if self.names and path.is_dir():
            return not any(path.iterdir())
        return not os.path.lexists(path)

    def _target(self) -> Path:
        """A link is itself replaced, so that what it leads to is not lost."""
        path = Path(os.path.realpath(self.path.parent), self.path.name)
        if path.is_symlink() and not self._is_free(path):
            return path
        return Path(os.path.realpath(path))

    def _check(self, target: Path) -> None:
        if not self._is_free(target):
            if target.exists():
                self._check_replaceable(target)
            if self.if_exists == "refuse":
                raise self._exists()
        if os.path.ismount(target) or Path.cwd().is_relative_to(target):
            raise CheckpointError(
                f"{self.path} is the current folder or a mount point, which cannot be replaced. "
                "Name a folder inside it."
            )

    def _exists(self) -> CheckpointError:
        return CheckpointError(
            f"{self.path} already exists. Choose another --output, or replace it with --force."
        )

    def _check_replaceable(self, target: Path) -> None:
        home, around = self.source_folder, (*target.parents, *target.resolve().parents)
        if home and any(map(home.samefile, around)) and not _is_quantized(target):
            raise self._part_of_source()
        inputs = {_identity(each) for each in self.inputs}
        if _identity(target) in inputs:
            raise self._part_of_source()
        if not self.names:
            if not target.is_file():
                what = "a folder" if target.is_dir() else "not an ordinary file"
                raise CheckpointError(f"cannot write {self.path}: it is {what}")
            return
        if not target.is_dir():
            raise CheckpointError(f"cannot write the folder {self.path}: it is a file")
        for each in _contents(target):
            if each.exists() and _identity(each) in inputs:
                raise self._part_of_source()
            if not self._supersedes(name := each.relative_to(target).as_posix(), each):
                raise CheckpointError(
                    f"{self.path} already exists and holds {name}, which is no part of the new "
                    "model, so not even --force replaces it. Remove it, or choose another --output."
                )

    def _supersedes(self, name: str, path: Path) -> bool:
        return name in self.names or (
            path.is_file() and name == path.name and companions.matches(name, companions.WEIGHTS)
        )

    def _part_of_source(self) -> CheckpointError:
        return CheckpointError(
            f"{self.path} is or holds part of the source; choose another --output"
        )

    def _publish(self, new: Path, target: Path, old: Path) -> None:
        if self.if_exists == "replace":
            if self.names and os.path.lexists(target):
                target.rename(old)
            new.replace(target)
        elif not self._is_free(target):
            if self.if_exists == "refuse" or not _are_same(new, target):
                raise self._exists()
        else:
            try:
                _rename_to_free_name(new, target)
            except OSError:
                if self._is_free(target):
                    raise
                raise self._exists() from None


def _rename_to_free_name(new: Path, target: Path) -> None:
    """Each step fails if another process has taken the name meanwhile."""
    if new.is_dir():
        with contextlib.suppress(FileNotFoundError):
            target.rmdir()
        new.rename(target)
        return
    target.touch(exist_ok=False)
    try:
        new.replace(target)
    except BaseException:
        if new.exists():
            target.unlink()
        raise


def _put_back(old: Path, target: Path) -> None:
    try:
        old.rename(target)
    except OSError as error:
        raise CheckpointError(f"cannot write {target}; what was there is now in {old}") from error


def _contents(folder: Path) -> Iterator[Path]:
    """Yield all that is beneath a folder, without following the links in it."""
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _contents(path)


def _files(top: Path) -> list[Path]:
    return list(filter(Path.is_file, _contents(top))) if top.is_dir() else [top]


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _are_same(one: Path, other: Path) -> bool:
    mine, theirs = ({path.relative_to(top) for path in _files(top)} for top in (one, other))
    return mine == theirs and all(filecmp.cmp(one / each, other / each, False) for each in mine)


def _is_quantized(path: Path) -> bool:
    """Whether this is an earlier output, which is not part of the source that it lies in."""
    if path.is_dir():
        return "quantization_config" in companions.settings(path)
    with contextlib.suppress(CheckpointError):
        if path.is_file() and gguf_format.is_gguf(path):
            return any(tensor.kind in BLOCKS for tensor in gguf_format.read(path)[1])
        return path.is_file() and "quantization" in safetensors_format.metadata(path)
    return False
