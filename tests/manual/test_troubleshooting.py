"""The errors by which docs/troubleshooting.md is searched are still worded that way."""

import itertools
import re

import pytest
from support.pages import ROOT

HEADINGS = re.findall(r"(?m)^### `(.*)`$", (ROOT / "docs/troubleshooting.md").read_text("utf-8"))


def phrases(text):
    """Return each two words in a row. A message's literals may be split over several lines."""
    words = re.findall(r"[\w+-]+", re.sub(r'"\s+f?"', "", text))
    return set(itertools.pairwise(words))


@pytest.fixture(scope="module")
def in_the_source():
    paths = [
        path for suffix in ("py", "c", "h", "hpp") for path in ROOT.glob(f"pyffiops/**/*.{suffix}")
    ]
    return set().union(*(phrases(path.read_text("utf-8")) for path in paths))


def test_each_heading_quotes_a_message(in_the_source):
    """The rest of a heading is an example's names and numbers."""
    assert HEADINGS
    shares = {each: len(phrases(each) & in_the_source) / len(phrases(each)) for each in HEADINGS}
    assert {heading: share for heading, share in shares.items() if share < 1 / 3} == {}
