/* pair_api.cpp: the stream-ordered pair and the arena of gpualloc.h. */
#include <gpualloc.h>

#include "harness.hpp"

static void check(int result)
{
	if (result != 0)
		fail(gpualloc_last_error());
}

struct SameStream {
	static void *allocate(size_t bytes)
	{
		void *pointer;

		/* The do-nothing driver takes any handle for a stream. */
		check(gpualloc_alloc(&pointer, bytes, 0, reinterpret_cast<void *>(0x4000)));
		return pointer;
	}

	static void release(void *pointer, size_t)
	{
		check(gpualloc_free(pointer));
	}
};

struct Arena {
	gpualloc_arena *arena = nullptr;

	void *allocate(size_t bytes) const
	{
		void *pointer;

		check(gpualloc_arena_alloc(arena, bytes, 256, "block", &pointer, nullptr));
		return pointer;
	}

	static void release(void *, size_t)
	{
	}
};

int main(int argc, char **argv)
{
	const Options options = parse_options(argc, argv);
	static SameStream stream;
	static Arena arena;

	if (options.allocator == "stream")
		return measure(options, &stream);

	/* An arena never touches its memory, so an address range that cannot fill up will do. */
	const size_t range = size_t{1} << 56;

	check(gpualloc_arena_wrap(&arena.arena, "bench", reinterpret_cast<void *>(range), range));
	return measure(options, &arena);
}
