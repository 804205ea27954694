"""Builds kernels that are only launches of GPU code, with no host code and no host compiler."""
