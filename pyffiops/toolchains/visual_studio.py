"""Finds MSVC as setuptools does: with vswhere.exe, and then vcvarsall.bat for its environment."""

import functools
import os

from pyffiops.errors import BuildError
from pyffiops.platforms import system, target_machine
from pyffiops.platforms.files import read

VARIABLES = ("PATH", "INCLUDE", "LIB", "LIBPATH")

_NAMES = {"x86_64": "x64", "aarch64": "arm64"}
_COMPONENTS = {
    "x86_64": "Microsoft.VisualStudio.Component.VC.Tools.x86.x64",
    "aarch64": "Microsoft.VisualStudio.Component.VC.Tools.ARM64",
}
_TOOLS = os.path.join(os.sep, "VC", "Tools", "MSVC", "")
_OF_A_PROMPT = ("VSCMD_", "__VSCMD_", "VSINSTALLDIR", "VCINSTALLDIR", "VCTOOLS", "VISUALSTUDIO")


def find_compiler() -> str | None:
    """Return cl.exe of the newest Visual Studio, or Build Tools, that has it."""
    paths = [_cl(each, _default_version(each, "Tools")) for each in _installations()]
    return max(paths, key=toolset, default=None)


def compilers() -> list[str]:
    """Return cl.exe of every toolset in every installation, newest first."""
    folders = [each for each in _installations() if os.path.isdir(each + _TOOLS)]
    paths = [_cl(each, version) for each in folders for version in os.listdir(each + _TOOLS)]
    return sorted(filter(os.path.isfile, paths), key=toolset, reverse=True)


def for_target(compiler: str) -> str:
    """Return the cl.exe for the build's processor. The default prompt's is for 32-bit x86."""
    installation, version = _home(compiler)
    if not version or os.path.basename(os.path.dirname(compiler)) == _NAMES[target_machine()]:
        return compiler
    return own if os.path.isfile(own := _cl(installation, version)) else compiler


def toolset(compiler: str) -> tuple[int, ...]:
    """Return its folder's version, in which 14.39 means that `_MSC_VER` is 1939."""
    return tuple(int(part) for part in _home(compiler)[1].split(".") if part.isdecimal())


def redistributables(compiler: str) -> dict[str, str]:
    """Return the runtime's DLLs that Python does not bring, by name."""
    import glob

    from pyffiops.platforms.windows.dependencies import REDISTRIBUTED

    installation = _home(compiler)[0] or _home(find_compiler() or "")[0]
    version = _default_version(installation, "Redist")
    folder = os.path.join(installation, "VC", "Redist", "MSVC", version, _NAMES[target_machine()])
    paths = glob.glob(os.path.join(glob.escape(folder), "Microsoft.VC*", "*.dll")) * bool(version)
    found = {os.path.basename(path).lower(): path for path in paths}
    return {name: path for name, path in found.items() if name.startswith(REDISTRIBUTED)}


def _home(compiler: str) -> tuple[str, str]:
    """Return its installation and its toolset's version, which are empty if it has none."""
    at = compiler.lower().find(_TOOLS.lower())
    return (
        (compiler[:at], compiler[at + len(_TOOLS) :].partition(os.sep)[0]) if at > 0 else ("", "")
    )


def _cl(installation: str, version: str) -> str:
    host, target = _NAMES[system.machine()], _NAMES[target_machine()]
    return os.path.join(installation + _TOOLS, version, "bin", f"Host{host}", target, "cl.exe")


def _default_version(installation: str, part: str) -> str:
    name = f"Microsoft.VC{part}Version.default.txt"
    path = os.path.join(installation, "VC", "Auxiliary", "Build", name)
    return read(path).decode("utf-8-sig").strip()


def _installations() -> list[str]:
    programs = os.environ.get("PROGRAMFILES(X86)") or os.environ.get("PROGRAMFILES")
    return _ask_vswhere(programs, target_machine()) if programs else []


@functools.cache
def _ask_vswhere(programs: str, machine: str) -> list[str]:
    vswhere = os.path.join(programs, "Microsoft Visual Studio", "Installer", "vswhere.exe")
    if not os.path.isfile(vswhere):
        return []
    import subprocess

    command = [vswhere, "-prerelease", "-products", "*", "-utf8"]
    command += ["-requires", _COMPONENTS[machine], "-property", "installationPath"]
    try:
        output = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=120)
    except (OSError, subprocess.SubprocessError):
        return []
    return list(filter(None, map(str.strip, output.decode("utf-8-sig", "replace").splitlines())))


def is_prompt_for_target() -> bool:
    """Return False in a developer's prompt for another processor."""
    target = _NAMES[target_machine()]
    return os.environ.get("VSCMD_ARG_TGT_ARCH", target).replace("amd64", "x64") == target


def environment(compiler: str) -> dict[str, str]:
    """Return the variables that a cl.exe needs, unless a developer's prompt has set them for it."""
    installation, version = _home(compiler)
    prompts = os.environ.get("VCTOOLSINSTALLDIR", "")
    is_set = prompts and toolset(prompts) == toolset(compiler) and is_prompt_for_target()
    if not version or is_set or (os.environ.get("DISTUTILS_USE_SDK") and not prompts):
        return {}
    script = os.path.join(installation, "VC", "Auxiliary", "Build", "vcvarsall.bat")
    return _variables(script, version)


@functools.cache
def _variables(script: str, version: str) -> dict[str, str]:
    import subprocess

    host, target = _NAMES[system.machine()], _NAMES[target_machine()]
    machines = host if host == target else f"{host}_{target}"
    # A batch file needs cmd, which does not interpret what a variable in quotes holds.
    settings = {"PYFFIOPS_SCRIPT": script, "PYFFIOPS_VERSION": f"-vcvars_ver={version}"}
    command = f'cmd /d /u /c call "%PYFFIOPS_SCRIPT%" {machines} %PYFFIOPS_VERSION% >nul && set'
    # The script would keep to the installation and the processor of a prompt that it runs in.
    inherited = {n: v for n, v in os.environ.items() if not n.upper().startswith(_OF_A_PROMPT)}
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**inherited, **settings, "VSCMD_SKIP_SENDTELEMETRY": "1"},
        executable=os.environ.get("COMSPEC"),
        check=False,
    )
    lines = (
        line.partition("=") for line in done.stdout.decode("utf-16-le", "replace").splitlines()
    )
    found = {name.upper(): value for name, _, value in lines if name.upper() in VARIABLES}
    if done.returncode or "INCLUDE" not in found:
        raise BuildError(
            f"{script} {machines} did not set up MSVC (exit status {done.returncode}). Run it to "
            "see why, or repair the installation with the Visual Studio Installer."
        )
    return found
