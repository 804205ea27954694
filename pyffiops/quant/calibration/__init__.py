"""Chooses NF4's codes so that each layer's outputs on a sample of text change least."""
