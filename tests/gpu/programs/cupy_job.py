"""Array arithmetic in CuPy on two streams. Its result must not depend on the allocator."""

import argparse
import hashlib
import time

import cupy
import numpy


def compute(rounds, use_kernels):
    """Integers throughout, so that the order of a sum cannot matter."""
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    source = numpy.arange(1 << 20, dtype=numpy.int64)
    results = []
    for number in range(rounds):
        with streams[number % 2]:
            values = cupy.asarray(source[: (1 << 19) + 50_000 * (number % 8)])
            if use_kernels:
                values = cupy.cumsum((values * 2654435761 + number) % 1009)
            results.append(int(values[-1:].get()[0]))
    return results


def check_adapter(gpualloc):
    assert gpualloc.stats()["num_cache_hits"] > 0, "the adapter served nothing"
    try:
        cupy.empty(1 << 42, dtype=numpy.uint8)
    except MemoryError:
        return
    raise AssertionError("out of memory raised nothing")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--no-cache", action="store_true", help="switch CuPy's own pools off")
    parser.add_argument("--adapter", action="store_true", help="allocate through gpualloc's module")
    parser.add_argument("--simulator", action="store_true", help="copy only: launch no kernel")
    options = parser.parse_args()
    if options.no_cache:
        cupy.cuda.set_allocator(None)
        cupy.cuda.set_pinned_memory_allocator(None)
    if options.adapter:
        import gpualloc

        gpualloc.use_with_cupy()

    compute(2, not options.simulator)  # Compiles the kernels.
    began = time.perf_counter()
    results = compute(options.rounds, not options.simulator)
    print(f"time work: {(time.perf_counter() - began) * 1e6:.0f}")
    print(f"result: {hashlib.sha256(repr(results).encode()).hexdigest()[:16]}")
    if options.adapter:
        check_adapter(gpualloc)


if __name__ == "__main__":
    main()
