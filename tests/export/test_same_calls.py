"""The C host gives the same bytes as Python, and refuses the same calls."""

import pytest
from export.driving import calls
from export.replaying import replay

import pyffiops

pytestmark = pytest.mark.posix

# These wait for each other, report addresses or counters, or trust their arguments.
UNREPEATABLE = {
    "address",
    "workers_meet",
    "callers_meet",
    "census",
    "count",
    "scratch_reverse",
    "visit",
}


def every_call(library, count, **options):
    for name in library.__description__.ops:
        if name not in UNREPEATABLE:
            yield from calls(getattr(library, name), count, **options)


@pytest.mark.parametrize("plugin", ["language", "wide"])
def test_every_form_of_signature(plugin, request, deploy, tmp_path):
    library = request.getfixturevalue(plugin)
    valid, invalid = replay(deploy(library), every_call(library, 24), tmp_path)
    assert valid > 100 and invalid > 15


@pytest.mark.slow
def test_libquant(deploy, tmp_path):
    quant = pyffiops.register("quant")
    valid, invalid = replay(deploy("quant"), every_call(quant, 24), tmp_path)
    assert valid > 1000 and invalid > 300
