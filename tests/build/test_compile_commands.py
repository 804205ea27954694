import json
import subprocess

from support.building import NUMBER

import pyffiops
from pyffiops.cli import main
from pyffiops.platforms import binary


def entries(path):
    return {entry["file"]: entry for entry in json.loads(path.read_text())}


def test_a_build_directory_lists_commands_that_work(tmp_path):
    one, two, folder = tmp_path / "one.c", tmp_path / "two.c", tmp_path / "build"
    database = folder / "compile_commands.json"
    for source in (one, two):
        source.write_text(NUMBER)
        pyffiops.load(source.stem, [source], define_macros={"NUMBER": 1}, build_directory=folder)
    assert list(entries(database)) == [str(one), str(two)]
    command = [*entries(database)[str(one)]["arguments"], "-o", tmp_path / "one.o"]
    subprocess.run(command, cwd=entries(database)[str(one)]["directory"], check=True)

    for number in (2, 1):  # a new build, and then one from the cache
        pyffiops.load("one", [one], define_macros={"NUMBER": number}, build_directory=folder)
        assert len(json.loads(database.read_text())) == 2
        assert f"-DNUMBER={number}" in entries(database)[str(one)]["arguments"]


def test_the_command_lists_code_that_does_not_compile_and_spares_other_files(tmp_path, capsys):
    source = tmp_path / "ops.c"
    source.write_text(NUMBER)
    command = ["build", str(source), "-o", str(tmp_path / f"libops{binary.LIBRARY_SUFFIX}")]
    assert main([*command, "--compile-commands", str(tmp_path)]) == 1
    assert list(entries(tmp_path / "compile_commands.json")) == [str(source)]
    assert main([*command, "-DNUMBER=1", "--compile-commands", str(source)]) == 1
    assert "no compilation database" in capsys.readouterr().err
    assert source.read_text() == NUMBER
