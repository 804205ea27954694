"""How libraries and ops travel in pickles.

An installed plugin is known by its name, and any build whose signatures are backward compatible
will do. Any other plugin is known by its bytes, which are embedded in the pickle.
"""

from collections.abc import Callable
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.errors import LoadError
from pyffiops.loading import search
from pyffiops.loading.description import OpDescription
from pyffiops.loading.library import Library, with_ops
from pyffiops.platforms import system
from pyffiops.platforms.files import opened
from pyffiops.signature import parse

FORMAT_VERSION = 1
State = dict[str, Any]
Opener = Callable[..., Library]


class _Reference:
    """Pickles as a library of which one op is needed."""

    def __init__(self, reduced: tuple[Any, ...]) -> None:
        self.reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def reduce(source: Library | Op, restore_library: Callable[..., Library]) -> tuple[Any, ...]:
    """Say how a library or an op travels. `restore_library` is to call `restore`."""
    if isinstance(source, Library):
        return restore_library, _store(source, list(source.__description__.ops))
    library, name = source.library, source.__name__
    if not library.__image__.module:  # its ops share one copy of the bytes
        return getattr, (library, name)
    return getattr, (_Reference((restore_library, _store(library, [name]))), name)


def _store(library: Library, names: list[str]) -> tuple[int, State]:
    """Return the arguments of `restore`, for a library of which these ops are needed."""
    image = library.__image__
    state: State = {"name": library.__name__, "sha256": image.digest}
    if image.module:
        ops = {name: library.__description__.ops[name].signature_text for name in names}
        state.update(module=image.module, version=library.__version__, ops=ops)
    else:
        state.update(path=library.__file__, zlib=image.compressed)
    return FORMAT_VERSION, state


def restore(version: int, state: State, loaded: list[Library], open_library: Opener) -> Library:
    """Return the library that `_store` described."""
    if version > FORMAT_VERSION:
        raise LoadError(
            f"this pickle has format {version}, but this pyffiops reads up to {FORMAT_VERSION}. "
            "Upgrade pyffiops."
        )
    for library in loaded:
        if library.__name__ == state["name"] and _digest(library) == state["sha256"]:
            break
    else:
        library = (_open_installed if "module" in state else _open_carried)(state, open_library)
    return _check_ops(library, state)


def _digest(library: Library) -> str | None:
    try:
        return library.__image__.digest
    except LoadError:  # an installed plugin that has since been replaced
        return None


def _has_digest(path: str, digest: str) -> bool:
    import hashlib  # slow to import

    try:
        with opened(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False


def _open_installed(state: State, open_library: Opener) -> Library:
    try:
        found = search.find(state["module"])
    except LoadError as error:
        raise LoadError(f"this pickle needs the plugin {_title(state)}, but {error}") from None
    return open_library(found.path, module=found.module)


def _title(state: State) -> str:
    return f"{state['name']} {state['version']}".rstrip()


def _check_ops(library: Library, state: State) -> Library:
    stored = state.get("ops", {})  # which pyffiops 0.1.0 did not write
    refusals = {
        name: f"this pickle holds the op {name} of {_title(state)}, and {library.__file__} cannot "
        f"take its place: {reason}. Install the build that made the pickle. To put a plugin into "
        "a pickle, register it by its path."
        for name, text in stored.items()
        if (reason := _difference(library, name, text))
    }
    if refusals and len(refusals) == len(stored):
        raise LoadError(next(iter(refusals.values())))
    if not refusals:
        return library
    # The other ops may be all that its owner uses.
    return with_ops(library, [OpDescription.refused(n, stored[n], refusals[n]) for n in refusals])


def _difference(library: Library, name: str, text: str) -> str | None:
    op = library.__description__.ops.get(name)
    if op is None:
        return "it has no such op"
    if op.signature_text == text or op.refusal:
        return None
    from pyffiops.signature.compatibility import difference

    try:
        return difference(parse(text), op.signature)
    except LoadError:
        return f"only a newer pyffiops reads the stored signature {text}"


def _open_carried(state: State, open_library: Opener) -> Library:
    import zlib

    if _has_digest(state["path"], state["sha256"]):  # where its dependencies may lie too
        return open_library(state["path"])
    try:
        content = zlib.decompress(state["zlib"])
    except zlib.error as error:
        raise LoadError(f"the plugin {state['name']} in this pickle is damaged: {error}") from None
    with system.memory_file(f"pyffiops-{state['name']}", content) as path:
        if not _has_digest(path, state["sha256"]):
            raise LoadError(f"the plugin {state['name']} in this pickle is damaged.")
        return open_library(path, stable=True, alias=state["path"])
