"""Programs for wine that run other commands. See launcher.c."""

import re
import shutil


def add_tool(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(shutil.which("launcher"), path)
    path.with_suffix(".exe.command").write_text(command, "utf-8")
    return path


def on_linux(path):
    return path.as_posix().removeprefix("Z:")


def add_script(path, text):
    """Make a program of a shell script, in which `cc` is MinGW's."""
    script = path.with_suffix(".sh.exe")  # which wine makes executable
    text = re.sub(r"\bcc\b", "x86_64-w64-mingw32-gcc", text)
    script.write_text(text, "utf-8", newline="")
    with add_tool(path.with_suffix(".exe"), on_linux(script)).open("ab") as file:
        file.write(text.encode())  # so that another script is another program
    return file.name
