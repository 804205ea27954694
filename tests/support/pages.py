"""Reads the code out of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page):
    """Return each block's language and text. A relative path counts from the repository."""
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no code"
    return found


def code(page, language):
    """Return the blocks in one language. There must be some, or a test would run nothing.

    A page need not have both C and C++: the Python that loads a missing source fails by itself.
    """
    found = [text for kind, text in blocks(page) if kind == language]
    assert found or language in ("c", "cpp"), f"{page} has no {language} code"
    return found
