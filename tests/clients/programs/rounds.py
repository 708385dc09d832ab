"""The workload that every Python client runs, and its side of the talk with the test."""

import hashlib
import random
import sys

import numpy

ROUNDS = 200
SIZES = (512, 4096, 100_352, 1 << 20, 3 << 20)


def pattern(size, seed):
    return numpy.frombuffer(random.Random(seed).randbytes(size), dtype=numpy.uint8).copy()


def round_trips(upload, download, rounds=ROUNDS):
    """Keeps several buffers alive at once, so that any overlap changes one of them."""
    digest = hashlib.sha256()
    live = []

    def retire():
        buffer, expected = live.pop(0)
        found = download(buffer, expected.size)
        assert numpy.array_equal(found, expected), "the data changed on the device"
        digest.update(found.tobytes())

    for index in range(rounds):
        data = pattern(SIZES[index % len(SIZES)], index)
        live.append((upload(data), data))
        if len(live) > 6:
            retire()
    while live:
        retire()
    print(digest.hexdigest())


def pause():
    """Lets the test read the statistics."""
    print("paused", flush=True)
    sys.stdin.readline()
