"""Keeps what was built, with the evidence that it is still current."""
