"""Runs PyTorch and CuPy on gpualloc's pools, and reads their statistics.

libgpualloc must be preloaded: start the program with ``gpualloc-ctl run -- python ...``.
"""

from ._cupy import use_with_cupy
from ._library import PINNED, Error, NotPreloadedError, stats
from ._torch import use_with_torch

__all__ = ["PINNED", "Error", "NotPreloadedError", "stats", "use_with_cupy", "use_with_torch"]
