"""Importing this has torch's profiler tell the core when it records, so that no call has to ask."""

import contextlib

import torch

from pyffiops.core import native
from pyffiops.frameworks.torch import private


def _follow_profiler() -> None:
    range_type = private.ProfilerRange
    private.follow_profiler(lambda is_on: native.record_in_torch(is_on, range_type, torch.Tensor))


with contextlib.suppress(ImportError):  # calls are then missing from profiles, and no more
    _follow_profiler()
