"""CuPy's allocator hook."""

from __future__ import annotations

import functools
import gc

from ._library import Error, last_error, library, stat


def _allocate(size: int, device: int) -> int:
    pointer: int | None = library().gpualloc_cupy_alloc(None, size, device)
    if not pointer:
        # Arrays in reference cycles may hold the memory. CuPy's own pool tries this too.
        gc.collect()
        pointer = library().gpualloc_cupy_alloc(None, size, device)
    if pointer:
        return pointer

    import cupy

    cause = Error(last_error())
    if not str(cause).startswith("out of memory"):
        raise cause
    reserved = stat(device, "reserved_bytes.all.current")
    raise cupy.cuda.memory.OutOfMemoryError(size, reserved, 0) from cause


def use_with_cupy() -> None:
    """Makes gpualloc CuPy's device allocator, for arrays created from now on.

    Running out of memory then raises cupy.cuda.memory.OutOfMemoryError.
    """
    free = functools.partial(library().gpualloc_cupy_free, None)
    import cupy

    # CFunctionAllocator would take NULL for memory, and would hold the GIL while a free waits
    # for the device: a deadlock with any host callback written in Python.
    cupy.cuda.set_allocator(cupy.cuda.memory.PythonFunctionAllocator(_allocate, free).malloc)
