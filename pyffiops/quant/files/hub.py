"""Downloads from Hugging Face, through its own client."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pyffiops.quant.files.tensors import CheckpointError

CLIENT_OPTIONS = ("revision", "cache_dir", "token", "force_download", "local_files_only")


@dataclasses.dataclass
class Repository:
    """A folder of a model on the Hub. Its first download fixes the commit for all the others."""

    name: str
    subfolder: str
    options: dict[str, Any] = dataclasses.field(repr=False)

    def download(self, file: str) -> Path:
        with self._errors():
            return self._download(file)

    def find(self, file: str) -> Path | None:
        """Download a file if there is one."""
        from huggingface_hub.errors import EntryNotFoundError

        with self._errors(), contextlib.suppress(EntryNotFoundError):
            return self._download(file)
        return None

    def download_all(self, ignoring: Sequence[str]) -> None:
        from huggingface_hub import snapshot_download

        prefix = f"{PurePosixPath(self.subfolder)}/".removeprefix("./")
        patterns = [prefix + pattern for pattern in ignoring]
        with self._errors():
            snapshot_download(
                self.name, allow_patterns=f"{prefix}*", ignore_patterns=patterns, **self.options
            )

    def _download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        inside = PurePosixPath(self.subfolder, file)
        path = Path(hf_hub_download(self.name, str(inside), **self.options))
        self.options["revision"] = path.parents[len(inside.parts) - 1].name
        return path

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, its HTTP library's among them
            reason = " ".join(str(error).split()) or type(error).__name__
            raise CheckpointError(
                f"{self.name} does not exist here, and cannot be downloaded from Hugging Face: "
                f"{reason}"
            ) from error
