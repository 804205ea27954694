"""Generates the kernels that call existing C functions."""
