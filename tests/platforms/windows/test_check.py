"""`check` without fork. Each crash costs a new Python, so these few stand for tests/testing."""

import pytest
from support.pages import ROOT

from pyffiops.build import Plugin
from pyffiops.testing import CheckError, check


def test_a_crash_a_hang_and_a_stray_read_are_found(tmp_path):
    kinds = {"exits": "crash", "hangs": "hang", "reads_before": "read out of bounds"}
    path = Plugin("planted", [ROOT / "tests/testing/planted.c"]).build(tmp_path)
    with pytest.raises(CheckError) as caught:
        check(path, ops=list(kinds), calls=5, timeout=1)
    assert {each.op: each.kind for each in caught.value.report.findings} == kinds
