"""Follows the page on deploying."""

import pytest


@pytest.mark.posix
@pytest.mark.slow
def test_the_page(shell):
    pytest.importorskip("torch")
    shell.follow("docs/deploying.md")
