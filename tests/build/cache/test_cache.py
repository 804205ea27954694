"""The cache under kills, races, damage, full disks and other users."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

from pyffiops import BuildError, load
from pyffiops.build import options
from pyffiops.build.cache import cleanup
from pyffiops.build.cache.store import Store
from pyffiops.build.jit import library_for
from pyffiops.build.recipe import Recipe
from pyffiops.cli import main
from pyffiops.platforms import binary

LIBRARIES, OBJECTS = f"*{binary.LIBRARY_SUFFIX}", f"*{binary.OBJECT_SUFFIX}"
LOAD = "import pyffiops; print(pyffiops.load('m', 'a.c').value())"
BUILD = """
from pyffiops.build import cache, jit, options, recipe
made = recipe.Recipe("m", options.paths("sources", "a.c"), (), options.Options())
print(jit.library_for(made, cache.store.Store())[0])
"""


def build():
    """Build without loading, so that the test may damage the library."""
    recipe = Recipe("m", options.paths("sources", "a.c"), (), options.Options())
    return library_for(recipe, Store())[0]


def counting_compiler(project):
    return project.program("mycc", 'case " $* " in *" -c "*) echo >> count;; esac; exec cc "$@"')


def test_a_warm_load_starts_nothing_writes_nothing_and_needs_no_compiler(project):
    load("m", project.op("a.c", "3"))
    code = f"""
        import os, sys
        def watch(event, arguments):
            assert not event.startswith(("subprocess", "os.fork", "os.posix_spawn", "os.mkdir"))
            assert event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR), arguments
            if event == "os.utime":
                raise OSError(30, "Read-only file system")
        sys.addaudithook(watch)
        {LOAD}
        assert not {{"subprocess", "setuptools", "pyffiops.build.pipeline"}} & set(sys.modules)
    """
    assert project.python(code, PYTHONDONTWRITEBYTECODE=1) == "3"
    assert project.python(code, PYTHONDONTWRITEBYTECODE=1, PATH="/nowhere") == "3"


def test_without_a_compiler_its_headers_may_be_gone_but_an_edit_is_an_error(project, monkeypatch):
    project.write("sdk/sdk.h", "#define V 4\n")
    compiler = project.program("mycc", 'exec cc -isystem "$PWD/sdk" "$@"')
    monkeypatch.setenv("CC", compiler)
    load("m", project.op("a.c", "V", before="#include <sdk.h>"))
    os.unlink(compiler), shutil.rmtree("sdk")
    assert load("m", "a.c").value() == 4
    with pytest.raises(BuildError, match="no such program"):
        load("m", project.op("a.c", "5"))


@pytest.mark.parametrize("locks_work", [True, pytest.param(False, marks=pytest.mark.posix)])
def test_sixteen_racing_processes_all_get_the_library(project, locks_work):
    project.op("a.c", "6")
    broken = "import fcntl\ndef fail(*_): raise OSError(37, '')\nfcntl.lockf = fcntl.flock = fail\n"
    environment = {**os.environ, "CC": counting_compiler(project)}
    command = [sys.executable, "-c", broken * (not locks_work) + "input()\n" + BUILD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(command, env=environment, **pipes) for _ in range(16)]
    for racer in racers:
        racer.stdin.write("\n"), racer.stdin.flush()
    (path,) = {racer.communicate()[0] for racer in racers}
    assert (
        project.python(f"import pyffiops; print(pyffiops.register({path[:-1]!r}).value())") == "6"
    )
    assert not locks_work or (project.root / "count").read_text() == "\n"


def test_racing_threads_compile_once(project, monkeypatch):
    project.op("a.c", "6")
    monkeypatch.setenv("CC", counting_compiler(project))
    values = []
    threads = [
        threading.Thread(target=lambda: values.append(load("m", "a.c").value())) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values == [6] * 8 and (project.root / "count").read_text() == "\n"


def test_a_kill_before_any_step_leaves_a_cache_that_works(project):
    killer = """
import os, sys
left = int(sys.argv[1])
def watch(event, arguments):
    global left
    if event in ("os.rename", "subprocess.Popen", "shutil.rmtree"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""
    for moment in range(100):
        project.op("a.c", str(moment))
        status = project.run(sys.executable, "-c", killer + BUILD, moment, check=False).returncode
        assert load("m", "a.c").value() == moment
        if status not in (-9, 9):
            break
    assert status == 0 and moment >= 8
    assert list(project.cache.glob("scratch.*"))
    cleanup.sweep(Store(), grace_s=0)
    assert not list(project.cache.glob("scratch.*"))


@pytest.mark.posix
def test_a_killed_builds_orphaned_compiler_holds_no_lock(project, monkeypatch):
    script = """
        case " $* " in *" -c "*) [ -e pid ] || { echo $$ > p; mv p pid; exec sleep 100; };; esac
        exec cc "$@"
    """
    monkeypatch.setenv("CC", project.program("mycc", script))
    project.op("a.c", "8")
    with subprocess.Popen([sys.executable, "-c", BUILD]) as victim:
        while not os.path.exists("pid"):
            assert victim.poll() is None
            time.sleep(0.02)
        cleanup.sweep(Store(), grace_s=0)
        assert list(project.cache.glob("scratch.*")), "a live build lost its folder"
        victim.kill()
    try:
        assert load("m", "a.c").value() == 8
    finally:
        os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)  # fails had it ended


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
@pytest.mark.parametrize("patterns", [[LIBRARIES], [LIBRARIES, OBJECTS], ["*.bin"]], ids=" ".join)
def test_damaged_entries_are_built_again(project, patterns, damage):
    project.op("a.c")
    with open(build(), "rb") as file:
        sound = file.read()
    paths = [path for pattern in patterns for path in project.cache.glob(pattern)]
    assert paths
    for path in paths:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data if damage == "flip" else data[: len(data) // 2])
        if damage == "delete":
            path.unlink()
    with open(build(), "rb") as file:
        assert file.read() == sound


def test_a_full_disk_at_any_write_is_a_clear_error_and_leaves_nothing(project, monkeypatch):
    replace = os.replace
    for moment in range(100):
        project.op("a.c", str(moment))
        allowed = iter(range(moment))

        def fill(*paths, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", fill)
            try:
                build()
                break
            except BuildError as error:
                assert "No space left" in str(error) and "pyffiops cache clean" in str(error)
        assert not [*project.cache.glob("partial.*"), *project.cache.glob("scratch.*")]
        assert load("m", "a.c").value() == moment
    assert moment == 5


@pytest.mark.posix
def test_a_compiler_that_cannot_write_caches_nothing(project):
    project.op("a.c", "9")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (12000, 12000))\n"
    result = project.run(
        sys.executable, "-c", limit + BUILD, check=False, PYTHONDONTWRITEBYTECODE=1
    )
    assert "BuildError" in result.stdout
    assert load("m", "a.c").value() == 9


@pytest.mark.posix
def test_the_cache_is_private_and_a_shared_one_is_refused(project):
    project.op("a.c")
    previous = os.umask(0)
    try:
        build()
    finally:
        os.umask(previous)
    assert project.cache.stat().st_mode & 0o777 == 0o700
    assert not any(path.stat().st_mode & 0o022 for path in project.cache.iterdir())
    project.cache.chmod(0o777)
    with pytest.raises(BuildError, match="another user can write"):
        build()
    if os.geteuid() == 0:
        project.cache.chmod(0o700)
        os.chown(project.cache, 12345, -1)
        with pytest.raises(BuildError, match="another user can write"):
            build()


@pytest.mark.posix
def test_the_limit_evicts_what_was_used_least_recently(project, monkeypatch):
    def total():
        return sum(path.stat().st_size for path in project.cache.iterdir())

    paths = {name: load(name, project.op(f"{name}.c", str(ord(name)))).__file__ for name in "ab"}
    limit = total() + 2000
    monkeypatch.setenv("PYFFIOPS_CACHE_SIZE", str(limit))
    time.sleep(0.05)  # so that this use is dated a tick after the builds
    first = load("a", "a.c")
    load("c", project.op("c.c", "3"))
    assert total() <= limit
    assert (os.path.exists(paths["a"]), os.path.exists(paths["b"])) == (True, False)
    monkeypatch.setenv("PYFFIOPS_CACHE_SIZE", "0")
    assert load("b", "b.c").value() == ord("b")
    assert not os.path.exists(paths["a"]) and first.value() == ord("a")


@pytest.mark.posix
def test_clean_removes_only_the_caches_own_files(project):
    library = load("m", project.op("a.c", "2"))
    foreign = [project.cache / "libmine.so", project.cache.parent / f"a.{'0' * 32}.o"]
    for path in foreign:
        path.write_text("mine")
    (project.cache / "scratch.mine").mkdir()
    assert main(["cache", "info"]) == 0
    assert "libraries: 1\nobjects:   1" in project.output()
    assert main(["cache", "clean"]) == 0
    assert sorted(os.listdir(project.cache)) == ["libmine.so", "scratch.mine"]
    assert all(path.read_text() == "mine" for path in foreign)
    assert library.value() == load("m", "a.c").value() == 2


def test_build_directory_takes_the_caches_place(project):
    library = load("m", project.op("a.c"), build_directory="here")
    assert library.__file__.startswith(str(project.root / "here")) and not project.cache.exists()
