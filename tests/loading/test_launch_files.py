"""The file of a plugin that has only launches: stored ones open, and damaged ones are refused."""

from pathlib import Path

import pytest
from fuzz.mutations import outcomes

import pyffiops
from pyffiops import LoadError
from pyffiops.calling import plan
from pyffiops.loading import launches, launches_file, records
from pyffiops.loading.description import from_records

STORED = Path(__file__).parents[1] / "released" / "files" / "liblaunches.pfo"


def lay_out(content):
    """Go from records as far as a call does before it needs a GPU."""
    for op in from_records(content, "libmine.pfo").ops.values():
        plan.make(op.name, op, dict.fromkeys(op.kernel_records, 0), None, {})


def test_the_file_of_release_0_2_opens():
    op = pyffiops.register(STORED).row_sums
    assert op.__doc__.startswith("Return factor * x.sum(1).")
    assert [kernel.device for kernel in op.description.kernels] == ["cuda"]
    assert [image.title for image in op.description.gpu_images.values()] == ["9.0", "9.0 as PTX"]
    assert op._plan()[0] != 0


def test_truncated_and_damaged_files_are_refused(tmp_path):
    data, path = STORED.read_bytes(), tmp_path / "libmine.pfo"

    def flipped(at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for content, complaint in (
        *((data[:size], "is truncated") for size in (4, 23, 24, 200, len(data) - 1)),
        *((flipped(at), "is damaged") for at in (4, 8, 12, 24, 100, 5000, len(data) - 1)),
        (data + b"\0", "is damaged"),
        (data.replace(b"\r\n", b"\n"), "is damaged"),
        (data[:8] + b"\2" + data[9:], "has format 2, .* up to format 1. Upgrade pyffiops"),
    ):
        path.write_bytes(content)
        for read in (pyffiops.describe, pyffiops.register):
            with pytest.raises(LoadError, match=f"libmine.pfo {complaint}"):
                read(path)
    path.write_bytes(data)
    assert pyffiops.register(path).__all__ == ["row_sums"]


def test_records_guard_launches_and_code_by_themselves():
    """Inside a shared library they have no header with a checksum."""
    content = launches_file.read(STORED.read_bytes(), "it")
    for part in (b'"grid":["M"', b".visible .entry"):
        with pytest.raises(LoadError, match="does not match its checksum"):
            from_records(content.replace(part, part.upper()), "libmine.so")

    def is_read(mutated):
        try:
            lay_out(mutated)
        except LoadError:
            return False
        return True

    assert outcomes(
        is_read,
        [content[: content.index(b"\x7fELF")].rpartition(b"PFOR")[0] + _tiny_images()],
        keep_size=True,
        count=400,
    ) == {True, False}


def _tiny_images():
    return b"".join(
        launches.image_record(n, launches.GpuImage(b"code", "9.0", 90, 99, 0)) for n in (0, 1)
    )


def test_mutated_launches_with_a_right_checksum_are_read_or_refused():
    op = pyffiops.describe(STORED).ops["row_sums"]
    declared = (
        records.encode(records.OP, 1, op.name, op.signature_text, "", "3", "") + _tiny_images()
    )
    (text,) = op.launches.values()

    def is_read(mutated):
        try:
            lay_out(declared + launches.kernel_record(op.name, "", mutated.decode()))
        except LoadError:
            return False
        return True

    assert outcomes(is_read, [text.encode()], keep_size=False, count=400) == {True, False}


def test_a_file_may_be_overwritten_in_place(tmp_path):
    path = tmp_path / "libmine.pfo"
    for name in ("first", "second"):
        record = records.encode(records.OP, 1, name, "() -> ()", "", "3", "")
        path.write_bytes(launches_file.write(record))
        assert pyffiops.register(path).__all__ == [name]
        assert pyffiops.register(path) is pyffiops.register(path)
