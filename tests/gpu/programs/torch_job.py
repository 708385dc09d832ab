"""A short PyTorch training run. Prints its losses, which must not depend on the allocator."""

import argparse
import hashlib
import os
import time

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

import torch

WIDTH = 256


class Network:
    """Three dense layers, trained by plain gradient descent."""

    def __init__(self, use_blas):
        self.use_blas = use_blas
        self.weights = [
            (torch.randn(WIDTH, WIDTH) / WIDTH**0.5).cuda().requires_grad_() for _ in range(3)
        ]

    def step(self, inputs):
        values = inputs
        for weight in self.weights:
            product = values @ weight if self.use_blas else values * weight[0]
            values = torch.tanh(product)
        loss = (values - inputs.sin()).square().mean()
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            for weight, gradient in zip(self.weights, gradients):
                weight.sub_(gradient)
        return loss.detach()


def train_eagerly(network, steps):
    """Batches of changing size, so that the allocator sees changing requests."""
    data = torch.randn(4096, WIDTH).cuda()
    network.step(data).item()
    began = time.perf_counter()
    losses = [network.step(data[: 1024 + 384 * (step % 8)]).item() for step in range(steps)]
    print(f"time work: {(time.perf_counter() - began) * 1e6:.0f}")
    return losses


def capture_step(network, inputs, side):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            network.step(inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = network.step(inputs)
    return graph, loss


def train_with_graph(network, steps):
    """A side stream uploads the batches, far ahead of the stream that replays a captured step.

    An allocator that ignored record_stream would let a later upload overwrite a waiting batch,
    and one that gave the graph's memory away would let a replay overwrite a bystander.
    """
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    batches = [torch.randn(1024, WIDTH) for _ in range(steps)]
    inputs = batches[0].cuda()
    graph, loss = capture_step(network, inputs, side)
    losses, bystanders = [], []
    for host_batch in batches:
        with torch.cuda.stream(side):
            batch = host_batch.cuda()
            bystanders.append(host_batch.cuda())
        main.wait_stream(side)
        batch.record_stream(main)
        torch.cuda._sleep(5_000_000)
        inputs.copy_(batch)
        del batch
        graph.replay()
        losses.append(loss.clone())
    torch.cuda.synchronize()
    for bystander, host_batch in zip(bystanders, batches):
        assert torch.equal(bystander.cpu(), host_batch), "a replay overwrote another tensor"
    return [value.item() for value in losses]


def check_adapter(gpualloc):
    assert gpualloc.stats()["num_cache_hits"] > 0, "the adapter served nothing"
    try:
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
    except RuntimeError:
        return
    raise AssertionError("out of memory raised nothing")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["eager", "graph"])
    parser.add_argument("steps", type=int)
    parser.add_argument("--adapter", action="store_true", help="allocate through gpualloc's module")
    parser.add_argument("--simulator", action="store_true", help="avoid cuBLAS, and expect no sums")
    options = parser.parse_args()
    if options.adapter:
        import gpualloc

        gpualloc.use_with_torch()

    torch.manual_seed(1)
    train = train_eagerly if options.job == "eager" else train_with_graph
    losses = train(Network(use_blas=not options.simulator), options.steps)
    if not options.simulator:
        assert losses[-1] < losses[0], f"the network did not learn: {losses}"
        print(f"losses: {losses[0]:.6f} to {losses[-1]:.6f}")
        print(f"result: {hashlib.sha256(repr(losses).encode()).hexdigest()[:16]}")
    if options.adapter:
        check_adapter(gpualloc)


if __name__ == "__main__":
    main()
