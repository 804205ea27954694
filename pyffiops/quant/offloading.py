"""Works with the hooks by which accelerate keeps a module's weights on disk or on the host."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn


def _parts(hook: Any) -> list[Any]:
    if hasattr(hook, "hooks"):
        return [part for each in hook.hooks for part in _parts(each)]
    return [hook]


def is_offloaded(module: nn.Module) -> bool:
    return any(getattr(hook, "offload", False) for hook in _parts(vars(module).get("_hf_hook")))


def rename_offloaded(hook: Any) -> None:
    """accelerate stores a packed layer's `state_dict`, but fetches by its parameters' names."""
    for part in _parts(hook):
        if getattr(part, "weights_map", None) is not None:
            part.weights_map = _Renamed(part.weights_map)


class _Renamed(Mapping[str, Any]):
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Any:
        try:
            return self.stored[name]
        except KeyError:
            if name != "packed":
                raise
        return self.stored["weight"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)
