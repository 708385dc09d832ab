"""PyTorch's pluggable allocator, with the hooks that PyTorch leaves unset."""

from __future__ import annotations

import ctypes
import functools
import warnings
from ctypes import CFUNCTYPE, c_double, c_int, c_size_t, c_void_p

from ._library import SONAME, Block, Error, command, library


def _command_or_warn(line: str) -> None:
    # An exception cannot cross PyTorch's C++ frames from a ctypes callback.
    try:
        command(line)
    except Error as error:
        warnings.warn(f"gpualloc: {line}: {error}", RuntimeWarning, stacklevel=3)


def _empty_cache() -> None:
    _command_or_warn("empty-cache")


def _set_memory_fraction(fraction: float, _device: int) -> None:
    _command_or_warn(f"set max_reserved={fraction:.4%}")


def _base_allocation(pointer: int | None, size_address: int | None) -> int | None:
    """Answers with the block: under gpualloc, range queries and IPC see it as the allocation."""
    block = Block(base=pointer)
    library().gpualloc_block_info(pointer, block, ctypes.sizeof(block))
    if size_address:
        c_size_t.from_address(size_address).value = block.size
    base: int | None = block.base
    return base


def _keep_forever(callback: object) -> None:
    """PyTorch holds a bare address, which must outlive this module at interpreter exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))


@functools.cache
def use_with_torch() -> None:
    """Makes gpualloc PyTorch's CUDA allocator. Call it before PyTorch first uses CUDA.

    Running out of memory then raises RuntimeError. A second call does nothing.
    """
    record_stream = library().gpualloc_torch_record_stream
    import torch

    if not torch.backends.cuda.is_built():
        raise Error("this build of PyTorch has no CUDA support")
    if torch.cuda.is_initialized():
        raise Error("call gpualloc.use_with_torch() before PyTorch first uses CUDA")

    # The soname finds the preloaded copy, wherever it came from.
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        SONAME, "gpualloc_torch_alloc", "gpualloc_torch_free"
    )
    hooks = allocator.allocator()
    for set_hook, function in (
        (hooks.set_record_stream_fn, record_stream),
        (hooks.set_base_alloc_fn, CFUNCTYPE(c_void_p, c_void_p, c_void_p)(_base_allocation)),
        (hooks.set_reset_fn, CFUNCTYPE(None)(_empty_cache)),
        (hooks.set_memory_fraction_fn, CFUNCTYPE(None, c_double, c_int)(_set_memory_fraction)),
    ):
        _keep_forever(function)
        set_hook(ctypes.cast(function, c_void_p).value)
    torch.cuda.memory.change_current_allocator(allocator)
