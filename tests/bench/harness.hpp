/*
 * harness.hpp: runs one allocator through one workload, and prints the figures as JSON.
 *
 * An allocator has `void *allocate(size_t)` and `void release(void *, size_t)`. The loop is a
 * template, so that header-only peers are inlined as they are in real programs.
 */
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

struct Block {
	void *pointer;
	size_t bytes;
};

/* One pair of a random workload: replace the block in `slot` with one of `bytes`. */
struct Step {
	uint32_t slot;
	uint32_t bytes;
};

struct Options {
	std::string allocator;
	std::string mode; /* count, time or threads */
	size_t live;	  /* 0 for a workload that repeats one size */
	size_t bytes;	  /* that size, or the largest random one */
	size_t warm_pairs;
	size_t batch_pairs;
	size_t batches;
	size_t threads;
};

struct Loops {
	std::function<void(std::vector<Block> &)> fill;
	std::function<void(size_t bytes, size_t pairs)> repeat;
	std::function<void(Block *blocks, const Step *steps, size_t pairs)> replace;
};

[[noreturn]] void fail(const std::string &message);
Options parse_options(int argc, char **argv);
int run_workload(const Options &options, const Loops &loops);

/* Keeps the compiler from dropping work whose result is unused. */
inline void keep(void *pointer)
{
	asm volatile("" : : "r"(pointer) : "memory");
}

/* The allocator is never destroyed: a peer would spend long on blocks that are still live. */
template <class Allocator> int measure(const Options &options, Allocator *allocator)
{
	const auto fill = [allocator](std::vector<Block> &blocks) {
		for (Block &block : blocks)
			block.pointer = allocator->allocate(block.bytes);
	};
	const auto repeat = [allocator](size_t bytes, size_t pairs) {
		for (size_t i = 0; i < pairs; i++) {
			void *pointer = allocator->allocate(bytes);

			keep(pointer);
			allocator->release(pointer, bytes);
		}
	};
	const auto replace = [allocator](Block *blocks, const Step *steps, size_t pairs) {
		for (const Step *step = steps; step < steps + pairs; step++) {
			Block &block = blocks[step->slot];

			allocator->release(block.pointer, block.bytes);
			block = {allocator->allocate(step->bytes), step->bytes};
			keep(block.pointer);
		}
	};
	return run_workload(options, {fill, repeat, replace});
}
