"""Plain array ops for the CPU and CUDA."""

from .libarrayops import *  # noqa: F403 (every op that the kernels declare)
