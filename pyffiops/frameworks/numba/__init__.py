"""Ops in functions that Numba compiles. This is imported when Numba first meets an op."""
