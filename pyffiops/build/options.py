"""The options that `load`, `load_inline` and `Plugin` share, checked and in one form."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from pyffiops.devices.gpus import Gpu, GpuOptions, gpus
from pyffiops.errors import BuildError
from pyffiops.toolchains.variables import split

StrPath = str | os.PathLike[str]
DEBUG_SWITCH = "PYFFIOPS_DEBUG"

if TYPE_CHECKING:
    Paths = StrPath | Iterable[StrPath]
    Words = str | Iterable[str]

    class OptionArguments(TypedDict, total=False):
        extra_cflags: Words | None
        extra_cxx_cflags: Words | None
        extra_cuda_cflags: Words | None
        extra_hip_cflags: Words | None
        extra_ldflags: Words | None
        extra_include_paths: Paths | None
        define_macros: Mapping[str, object] | Iterable[tuple[str, object]] | None
        libraries: Words | None
        extra_library_paths: Paths | None
        library_dirs: Paths | None
        runtime_library_dirs: Paths | None
        cuda_archs: str | float | Iterable[str | float] | None
        default_cuda_archs: str | float | Iterable[str | float] | None
        rocm_archs: Words | None
        default_rocm_archs: Words | None
        with_cuda: bool | None
        with_rocm: bool | None
        verbose: bool
        debug: bool | None


class Options(NamedTuple):
    """Folders are absolute, except for runtime folders that begin with `$ORIGIN`."""

    extra_cflags: tuple[str, ...] = ()
    extra_ldflags: tuple[str, ...] = ()
    extra_include_paths: tuple[str, ...] = ()
    define_macros: tuple[tuple[str, str], ...] = ()
    libraries: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    runtime_library_dirs: tuple[str, ...] = ()
    verbose: bool = False
    debug: bool | None = None
    of_gpus: tuple[tuple[str, Any], ...] = ()
    """Each GPU option that was given, by its name."""

    @property
    def is_debug(self) -> bool:
        """Whether to build in debug mode. The environment decides if the option was not given."""
        text = os.environ.get(DEBUG_SWITCH, "").strip() if self.debug is None else ""
        if text not in ("", "0", "1"):
            raise BuildError(f"{DEBUG_SWITCH} is {text!r}. Set it to 0 or 1, or unset it.")
        return self.debug or text == "1"

    def for_gpu(self, gpu: Gpu) -> GpuOptions:
        given = dict(self.of_gpus)
        given[gpu.flags_option] = sum((v for n, v in self.of_gpus if n == gpu.flags_option), ())
        return GpuOptions(*map(given.get, gpu.option_names, GpuOptions()))

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        return sum((self.for_gpu(gpu).flags for gpu in gpus().values()), self.extra_cflags)


_GPU_NAMES = [name for gpu in gpus().values() for name in gpu.option_names]
NAMES = (*Options._fields[:-1], *_GPU_NAMES)
_SYNONYMS = {"extra_cxx_cflags": "extra_cflags", "extra_library_paths": "library_dirs"}
_ELSEWHERE = {
    "include_dirs": "Use extra_include_paths.",
    "extra_compile_args": "Use extra_cflags and extra_cuda_cflags.",
    "extra_link_args": "Use extra_ldflags.",
    "extra_objects": "Use objects.",
    "cpp_sources": "Use cpp.",
    "cuda_sources": "Use cuda.",
    "functions": "Leave it out: every PFO_OP becomes a function.",
    "is_python_module": "Leave it out: the result is always a module of ops.",
}


def read(given: Mapping[str, Any]) -> Options:
    """Check keyword arguments. None stands for an option's default."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name not in NAMES and name not in _SYNONYMS:
            advice = _ELSEWHERE.get(name, f"The options are {', '.join(NAMES)}.")
            raise TypeError(f"there is no build option {name!r}. {advice}")
        if value is not None:
            own, value = _SYNONYMS.get(name, name), _read_option(name, value)
            found[own] = found[own] + value if own in found else value
    of_gpus = tuple((name, found.pop(name)) for name in _GPU_NAMES if name in found)
    return Options(**found, of_gpus=of_gpus)


def merge(*parts: Options) -> Options:
    """Join the lists. Of each other option, take the last value that is not its default."""
    found: dict[str, Any] = {}
    for name, default in Options._field_defaults.items():
        values = [value for part in parts if (value := getattr(part, name)) != default]
        if values:
            found[name] = sum(values, ()) if default == () else values[-1]
    return Options(**found)


def _read_option(name: str, value: Any) -> object:
    if name == "define_macros":
        return _macros(value)
    if name == "runtime_library_dirs":
        return tuple(f if f.startswith(("$", "@")) else absolute(f) for f in _texts(name, value))
    if name.endswith(("_paths", "_dirs")):
        return paths(name, value)
    if name.endswith("_archs"):
        return ";".join(map(str, value)) if _is_collection(value) else str(value)
    if name.endswith("flags") or name == "libraries":
        return split(value, name) if isinstance(value, str) else _texts(name, value)
    if value not in (True, False):
        raise TypeError(f"{name} is True, False or None, not {value!r}.")
    return bool(value)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))


def _texts(name: str, value: Any) -> tuple[str, ...]:
    items = list(value) if _is_collection(value) else [value]
    for item in items:
        if not isinstance(item, (str, os.PathLike)):
            raise TypeError(f"{name} holds strings or paths, not {type(item).__name__}.")
        if "\0" in os.fsdecode(item):
            raise ValueError(f"{name} holds a NUL character, in {item!r}.")
    texts = [text for text in map(os.fsdecode, items) if text]
    return tuple(sorted(texts) if isinstance(value, (set, frozenset)) else texts)


def paths(name: str, value: "Paths | None") -> tuple[str, ...]:
    """Return one path or several as absolute paths, without repeats."""
    return tuple(dict.fromkeys(map(absolute, _texts(name, () if value is None else value))))


def absolute(path: str) -> str:
    """Unlike `abspath`, this keeps `link/..` meaning what it does to the system."""
    if ".." not in path.split("/"):
        return os.path.abspath(path)
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _macros(value: Any) -> tuple[tuple[str, str], ...]:
    found = []
    for pair in value.items() if isinstance(value, Mapping) else value:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not isinstance(pair[0], str):
            raise TypeError(f"define_macros is a dict or (name, value) pairs, but holds {pair!r}.")
        name, body = pair
        text = "1" if body is None else str(int(body) if isinstance(body, bool) else body)
        if not name.partition("(")[0].isidentifier() or any(c in name + text for c in "\0\r\n"):
            raise ValueError(f"define_macros needs a C name and a value of one line, not {pair!r}.")
        found.append((name, text))
    return tuple(found)
