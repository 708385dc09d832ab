"""Seeded traces: imitations of programs, attacks on placement, and changed copies of others."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

from model import MIB, Events


class Program:
    def __init__(self, seed: object) -> None:
        self.random = Random(str(seed))
        self.events: Events = []

    def size(self, least: int, most: int) -> int:
        """Spread evenly over the powers of two."""
        return int(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def allocate(self, size: float) -> int:
        self.events.append((len(self.events), max(1, int(size))))
        return len(self.events) - 1

    def free(self, *ids: int) -> None:
        self.events += [(id, None) for id in ids]


def churn(seed: object, rounds: int = 6000, largest: int = 128 * MIB) -> Events:
    """Random sizes with random lifetimes."""
    p = Program(seed)
    live = [p.allocate(p.size(4096, largest)) for _ in range(p.random.choice([30, 100, 400]))]
    for _ in range(rounds):
        at = p.random.randrange(len(live))
        p.free(live[at])
        live[at] = p.allocate(p.size(4096, largest))
    return p.events


def pipeline(seed: object, rounds: int = 200) -> Events:
    """Stages with a few big temporaries each, and a result that the next stage frees."""
    p = Program(seed)
    stages = [
        [p.size(2 * MIB, 1024 * MIB) for _ in range(p.random.randint(1, 4))]
        for _ in range(p.random.randint(2, 6))
    ]
    result = p.allocate(p.size(MIB, 200 * MIB))
    for stage in stages * rounds:
        *temporaries, next_result = map(p.allocate, stage)
        p.free(result, *temporaries)
        result = next_result
    return p.events


def training(seed: object, rounds: int = 25) -> Events:
    """Layers forward and back, with batches of changing size and a late optimiser state."""
    p = Program(seed)
    shapes = [[p.size(MIB, 200 * MIB) for _ in range(3)] for _ in range(p.random.randint(1, 6))]
    layers = [
        (p.size(MIB // 4, 64 * MIB), *shapes[i % len(shapes)])
        for i in range(p.random.randint(10, 50))
    ]
    spread = p.random.choice([0, 0.3, 0.8])
    for weight, *_ in layers:
        p.allocate(weight)
    for step in range(rounds):
        batch = 1 - spread * p.random.random()
        saved, gradients = [], []
        for _, scratch, output, _ in layers:
            temporary = p.allocate(scratch * batch)
            saved.append(p.allocate(output * batch))
            p.free(temporary)
        for weight, _, _, flow in reversed(layers):
            temporary = p.allocate(flow * batch)
            gradients.append(p.allocate(weight))
            p.free(saved.pop(), temporary)
        for weight, *_ in layers:
            if step == 0:
                p.allocate(2 * weight)
            p.free(p.allocate(weight))
        p.free(*gradients)
    return p.events


def serving(seed: object, rounds: int = 1500) -> Events:
    """Requests that come and go, each with a buffer that is copied as it grows."""
    p = Program(seed)
    for _ in range(40):
        p.allocate(p.size(4 * MIB, 100 * MIB))
    unit = p.size(MIB // 8, MIB)
    requests = []
    for _ in range(rounds):
        if not requests or (len(requests) < 16 and p.random.random() < 0.3):
            length = p.random.randint(4, 200)
            scratch = p.allocate(4 * length * unit)
            requests.append((p.allocate(length * unit), length, p.random.randint(2, 10)))
            p.free(scratch)
        old, length, left = requests.pop(p.random.randrange(len(requests)))
        new = p.allocate((length + 8) * unit)
        p.free(old)
        if left:
            requests.append((new, length + 8, left - 1))
        else:
            p.free(new)
    return p.events


PROGRAMS: list[Callable[[object], Events]] = [churn, pipeline, training, serving]


def pins(big: int, count: int, last: int) -> Events:
    """Leaves a small block in each of many freed big ones, then asks for `last` bytes."""
    p = Program(0)
    fillers = []
    for _ in range(count):
        p.free(p.allocate(big))
        p.allocate(2 * MIB)
        fillers.append(p.allocate(big - 2 * MIB))
    p.free(*fillers)
    p.allocate(last)
    return p.events


def sieve(size: int, count: int, keep_every: int, last: int) -> Events:
    """Fills padded segments with equal blocks, frees nearly all, then asks for `last` bytes."""
    p = Program(0)
    blocks = [p.allocate(size) for _ in range(count)]
    p.free(*(id for id in blocks if id % keep_every))
    p.allocate(last)
    return p.events


def perturbed(events: Events, seed: object) -> dict[str, Events]:
    """The same lifetimes smaller, larger, with each size changed on its own, and run backwards."""
    random = Random(str(seed))
    sizes = {id: size for id, size in events if size is not None}
    factors = {size: random.uniform(0.7, 1.4) for size in sorted(set(sizes.values()))}
    smaller, larger = random.uniform(0.3, 0.7), random.uniform(1.6, 4)

    def scaled(factor: Callable[[int], float]) -> Events:
        return [(id, size and max(1, int(size * factor(size)))) for id, size in events]

    live: dict[int, int] = {}
    undone: Events = []
    for id, size in events:
        undone.append((id, live.pop(id) if size is None else None))
        if size is not None:
            live[id] = size
    return {
        "smaller": scaled(lambda _: smaller),
        "larger": scaled(lambda _: larger),
        "jittered": scaled(factors.__getitem__),
        "backwards": [*live.items(), *reversed(undone)],
    }
