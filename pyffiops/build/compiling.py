"""Compiles sources into objects, and notes every file that the compiler read."""

from __future__ import annotations

import codecs
import functools
import os
import re
from collections.abc import Iterator, Sequence

import pyffiops
from pyffiops.build import inputs
from pyffiops.build.cache import requests
from pyffiops.build.cache.snapshots import Snapshot
from pyffiops.build.cache.store import key_of
from pyffiops.build.commands import Commands, Source
from pyffiops.build.runner import Outcome, job_limit
from pyffiops.build.steps import BuildContext, Links, Product, Step, is_plain
from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError
from pyffiops.platforms import binary, files, system
from pyffiops.toolchains import discovery, variables

_COMPILER_FAILED = {b"compile_failed", b"preprocessor_error"}
_UNSETTLED = "or its headers kept changing during compilation"
_FRAMEWORK_HEADER = re.compile(r"\b(torch|ATen|c10|paddle|pybind11)/[\w/]+\.h\b")


class _OutOfMemory(BuildError):
    pass


def compile_all(
    sources: Sequence[Source], commands: Commands, context: BuildContext
) -> list[Product]:
    """Return an object for each source, compiling only those that are out of date."""
    jobs = [_Job(source, commands, context) for source in sources]
    products = {job: context.reuse(job.step) for job in jobs}
    stale = [job for job in jobs if products[job] is None]
    stale.sort(key=lambda job: job.cost, reverse=True)  # so that no long job starts last
    limit = job_limit(any(job.is_gpu for job in stale))

    def attempt(job: _Job) -> Product | None:
        try:
            return job.run()
        except _OutOfMemory as error:
            if min(limit, len(stale)) == 1:
                raise BuildError(str(error)) from None
            context.runner.say(f"pyffiops: {job.step.label} ran out of memory, and will run alone")
            return None

    while stale:
        results = context.runner.parallel([functools.partial(attempt, job) for job in stale], limit)
        products.update(zip(stale, results, strict=True))
        stale, limit = [job for job in stale if products[job] is None], 1
    return [product for product in products.values() if product]


def preprocess(source: Source, commands: Commands, context: BuildContext) -> str:
    """Return a source as the compiler reads it for the host."""

    def attempt() -> bytes | BuildError:  # a job that raises would stop the runner for good
        try:
            return _Job(source, commands, context).preprocess()
        except BuildError as error:
            return error

    (text,) = context.runner.parallel([attempt], 1)
    if isinstance(text, BuildError):
        raise text
    return text.decode(errors="surrogateescape").replace("\r\n", "\n")


class _Job:
    def __init__(self, source: Source, commands: Commands, context: BuildContext) -> None:
        self.source, self.commands, self.context = source, commands, context
        self.toolkit = commands.toolkits.get(source.language)
        self.is_gpu = self.toolkit is not None
        self.cost = (self.is_gpu, os.path.getsize(source.path))
        self.tools = commands.tools(source.language)
        self.flags = commands.user_flags(source)
        portable = context.tracker.portable
        command = commands.compile(source, portable)
        architectures = self.toolkit.architecture_flags if self.toolkit else []
        unseen = [*variables.PATHS, *variables.SETTINGS]  # not in the command
        if self.is_gpu:
            unseen += (*variables.COMPILER_FLAGS, *gpus()[source.language].flag_variables)
        facts = {
            "the compiler": key_of([tool.identity for tool in self.tools]),
            "the GPU architectures": key_of(architectures),
            "its flags": key_of(
                command,
                commands.awkward_macros(source),
                [os.environ.get(name, "") for name in unseen],
                requests.implicit_inputs(self.flags, context.tracker),
            ),
        }
        stem = re.sub(r"\W", "_", os.path.basename(source.label), flags=re.ASCII)[:100]
        key = key_of("compile", portable(source.path))
        self.step = Step(source.label, key, stem + binary.OBJECT_SUFFIX, facts)

    def run(self) -> Product:
        is_msvc = self.tools[-1].is_msvc
        use_ccache = not os.environ.get("CCACHE_DISABLE") and not is_msvc
        use_ccache &= self.toolkit is None or self.toolkit.uses_ccache
        ccache = discovery.which("ccache") if use_ccache else None
        before: Snapshot | None = None
        fault = _UNSETTLED
        embeds = not is_msvc and inputs.may_embed(files.read(self.source.path))
        for _ in range(5):
            folder = self.context.folder()
            began = os.stat(folder).st_ctime_ns  # on the clock that dates files
            output = os.path.join(folder, self.step.file_name)
            outcome, read = self._compile(folder, output, ccache, embeds)
            if outcome.status and ccache and not _COMPILER_FAILED & _ccache_results(folder):
                ccache = None
                continue
            if outcome.status:
                raise self._error(outcome)
            texts = self._own_texts(read)
            if not embeds and not is_msvc and any(map(inputs.may_embed, texts.values())):
                embeds = True
                continue
            unlisted = self._unlisted(texts, embeds)
            candidates = {*self._rivals(read, texts), *unlisted}.difference(read)
            absent = inputs.first_missing(candidates)
            was_reused = ccache and not embeds and b"cache_miss" not in _ccache_results(folder)
            if was_reused and (unlisted or inputs.may_hide(candidates, read)):
                ccache = None  # it does not notice a new header that hides an older one
                continue
            read += filter(os.path.isfile, unlisted)
            try:
                snapshot = self.context.tracker.collect(read, absent, self._system_folders())
                settled = not any(self._was_edited(path, began) for path in read)
            except FileNotFoundError as error:
                fault = f"read {error.filename}, which cannot be found"
                continue
            if settled or (before and _contents(before) == _contents(snapshot)):
                self.context.runner.say(outcome.output.strip())
                return self.context.record(self.step, output, snapshot)
            before, ccache, fault = snapshot, None, _UNSETTLED
        raise BuildError(f"{self.source.label} {fault}.")

    def _command(self, links: Links, folder: str) -> list[str]:
        """Return the command up to its outputs. GPU compilers get awkward paths through links."""
        source = self.source
        spell = links.spell if self.is_gpu else str
        command = self.commands.compile(source, spell)
        if self.is_gpu and not is_plain(os.path.basename(source.path)):
            command.insert(1, f"-I{spell(os.path.dirname(source.path))}")
        if header := self.commands.awkward_macros(source):
            entry = self.context.keep("macros.h", os.fsencode(header))
            command += ["-include", spell(self.context.store.path(entry))]
        file = links.forward(source.path) if self.is_gpu else source.path
        is_mapped = links.are_used and self.context.tracker.roots and not self.tools[-1].is_msvc
        if self.toolkit and is_mapped:
            command.insert(1, f"{self.toolkit.host_flag_prefix}-ffile-prefix-map={folder}=.")
        return [*command, file]

    def _compile(
        self, folder: str, output: str, ccache: str | None, embeds: bool
    ) -> tuple[Outcome, list[str]]:
        if self.tools[0].is_msvc:
            return self._compile_with_msvc(folder, output)
        source, links, rule = self.source, Links(folder), os.path.join(folder, "read.d")
        command = [*self._command(links, folder), "-MF", rule, "-MT", "object"]
        settings = {
            **self.tools[-1].environment,
            **(self.toolkit.environment if self.toolkit else {}),
        }
        if embeds:  # or the file would be read only at the link, or its old content be reused
            command += ["-fno-lto"] * any(flag.startswith("-flto") for flag in self.flags)
        elif ccache:
            command.insert(0, ccache)
            identity = key_of(self.step.facts)  # it knows neither wrappers nor their variables
            settings |= {"CCACHE_DEPEND": "1", "CCACHE_COMPILERCHECK": f"string:{identity}"}
            settings["CCACHE_STATSLOG"] = os.path.join(folder, "ccache.log")
        passes = [[*command, "-MD", "-c", "-o", output]]
        passes += self.toolkit.header_passes(command) if self.toolkit else ()
        read = [source.path, *inputs.named_by(self.flags, for_compiler=True)]
        for words in reversed(passes):
            outcome = self.context.runner.run(source.label, words, folder, settings)
            if outcome.status:
                break
            if os.path.exists(rule) or source.language != "assembler":
                read += map(inputs.anchored, map(links.restore, inputs.prerequisites(rule)))
        read = [path for path in dict.fromkeys(read) if not self._is_generated(path)]
        return outcome._replace(output=links.restore(outcome.output)), read

    def _compile_with_msvc(self, folder: str, output: str) -> tuple[Outcome, list[str]]:
        from pyffiops.toolchains import msvc

        source, compiler = self.source, self.tools[0]
        command = self.commands.compile(source, str)
        command += msvc.compile_arguments(compiler, source.language, source.path, output)
        outcome = self.context.runner.run(source.label, command, folder, compiler.environment)
        read = [source.path, *inputs.named_by(self.flags, for_compiler=True)]
        if not outcome.status:
            read += map(inputs.anchored, msvc.headers(compiler, output, inputs.prerequisites))
        words = outcome.output.removeprefix(f"{os.path.basename(source.path)}\n")  # which cl echoes
        read = [path for path in dict.fromkeys(read) if not self._is_generated(path)]
        return outcome._replace(output=words), read

    def _own_texts(self, read: Sequence[str]) -> dict[str, bytes]:
        skipped = tuple(f + os.sep for f in (*self._system_folders(), pyffiops.get_include()))
        paths = (self.source.path, *(path for path in read if not path.startswith(skipped)))
        return {path: files.read(path) for path in paths}

    def _unlisted(self, texts: dict[str, bytes], embeds: bool) -> list[str]:
        """Return the paths that `__has_include` or the assembler may have tried."""
        folders, found = self._chosen_folders(), []
        given = [*map(" ".join, self.commands.macros(self.source))]
        given += inputs.values_of("[-/]D", self.flags)
        macros = [*texts.values(), *(os.fsencode(f"#define {each}") for each in given)]
        for path, text in texts.items():
            beside = [] if self._is_generated(path) else [os.path.dirname(path)]
            found += inputs.probed(text, [*beside, *folders, *self.tools[0].include_dirs], macros)
        if embeds:
            is_plain_assembler = self.source.path.endswith(".s")
            text = texts[self.source.path] if is_plain_assembler else self.preprocess()
            found += inputs.embedded(text, [os.curdir, *folders])
        return [path for path in found if not self._is_generated(path)]

    def preprocess(self) -> bytes:
        source, folder = self.source, self.context.folder()
        links, output = Links(folder), os.path.join(folder, "preprocessed.i")
        settings = {
            **self.tools[-1].environment,
            **(self.toolkit.environment if self.toolkit else {}),
        }
        if self.tools[0].is_msvc:
            kind = "c" if source.language == "c" else "p"
            command = [
                *self.commands.compile(source, str),
                "/P",
                f"/Fi{output}",
                f"/T{kind}{source.path}",
            ]
        else:
            command = [*self._command(links, folder), "-E", "-o", output]
            command = command if self.is_gpu else inputs.for_one_processor(command)
        outcome = self.context.runner.run(source.label, command, folder, settings)
        if outcome.status:
            raise self._error(outcome._replace(output=links.restore(outcome.output)))
        with open(output, "rb") as file:
            return file.read()

    def _is_generated(self, path: str) -> bool:
        if self.source.explain and os.path.basename(path).startswith(("pfo-site-", "pfo-after-")):
            return True  # nvcc takes the name in a #line for a file that it read
        return path.startswith((self.context.store.folder + os.sep, self.context.scratch + os.sep))

    def _error(self, outcome: Outcome) -> BuildError:
        if self.source.explain and (message := self.source.explain(outcome.output)):
            self.context.runner.say(outcome.output)
            return BuildError(message)
        advice = []
        is_missing = re.search("No such|not found", outcome.output)
        if is_missing and _FRAMEWORK_HEADER.search(outcome.output):
            advice.append(
                "A plugin uses no framework's headers: include <pyffiops.hpp>, take pfo::Array "
                "parameters, and declare each op with PFO_OP."
            )
        for path in (*re.findall(r"(?m)^(.:?[^:\n]+):1:\d+: ", outcome.output), self.source.path):
            if files.read(path).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                outcome = outcome._replace(output=f"{path} is UTF-16 text. Save it as UTF-8.")
        advice += [
            f"A file that is not {gpu.suffix} gets {gpu.title}'s headers with with_{name}=True."
            for name, gpu in gpus().items()
            if re.search(rf"\b{gpu.headers}\.h\b.*(No such|not found)", outcome.output)
        ]
        advice += self.toolkit.advice() if self.toolkit else ()
        error = outcome.error(f"compiling {self.source.label}", advice)
        return _OutOfMemory(str(error)) if outcome.lacked_memory else error

    def _was_edited(self, path: str, began: int) -> bool:
        changed = system.changed_at(os.stat(path))
        if changed % 1_000_000_000 == 0:  # a file system that rounds times, by up to two seconds
            changed += 2_000_000_000
        return changed >= began

    def _system_folders(self) -> list[str]:
        own = [folder for tool in self.tools for folder in tool.include_dirs]
        own += self.commands.toolkit_include_dirs()
        if self.is_gpu:  # their drivers spell folders as TOOL/bin/../include
            programs = self.tools[0].programs
            own += [f"{os.path.dirname(path)}/.." for path in programs if "/bin/" in path]
        return list(dict.fromkeys(map(inputs.anchored, own)))

    def _chosen_folders(self) -> list[str]:
        """Return the folders of headers that are not the compiler's own."""
        folders = [*self.commands.include_dirs(self.source), *inputs.searched_folders(self.flags)]
        folders += inputs.inherited_folders(*variables.INCLUDE_PATHS)
        return list(dict.fromkeys(map(inputs.anchored, folders)))

    def _rivals(self, read: Sequence[str], texts: dict[str, bytes]) -> Iterator[str]:
        """Yield the paths that an #include may have tried before the file that it found.

        Each compiler orders the kinds of folder in its own way, so any may come before another.
        """
        chosen = self._chosen_folders()
        theirs = tuple(folder + os.sep for folder in self._system_folders())
        local = [os.path.join(prefix, "include") for prefix in system.LOCAL_PREFIXES]
        ours = os.path.dirname(os.path.dirname(__file__))
        # `#include "x.h"` looks beside the including file first.
        beside = {os.path.dirname(path) for path in read if not path.startswith((*theirs, ours))}
        for path, text in texts.items():
            if not self._is_generated(path):
                yield from inputs.quoted(text, os.path.dirname(path), read)
        yield from map(inputs.anchored, inputs.values_of("-include|-imacros", self.flags))
        # With CCACHE_BASEDIR, a folder is named by the way to it from the working one.
        for path in {*read, *(os.path.normpath(p) for p in read if not p.startswith(theirs))}:
            if path == self.source.path:
                continue
            for folder in chosen:
                if path.startswith(folder + os.sep):
                    yield from (other + path[len(folder) :] for other in (*beside, *chosen))
            if homes := [folder for folder in theirs if path.startswith(folder)]:
                name = path[len(max(homes, key=len)) :]
                others = [other for other in chosen if not other.startswith(ours)]
                others += local if "/c++/" not in path and "/lib/" not in path else ()
                yield from (os.path.join(other, name) for other in others)


def _ccache_results(folder: str) -> set[bytes]:
    return set(files.read(os.path.join(folder, "ccache.log")).splitlines())


def _contents(snapshot: Snapshot) -> list[list[str]]:
    return [row[:2] for row in snapshot["files"]]
