/* pair_runtime.cpp: plain cudaMalloc and cudaFree, linked once to each form of the runtime. */
#include <cuda_runtime_api.h>

#include "harness.hpp"

struct Runtime {
	static void *allocate(size_t bytes)
	{
		void *pointer;

		if (cudaMalloc(&pointer, bytes) != cudaSuccess)
			fail("cudaMalloc failed");
		return pointer;
	}

	static void release(void *pointer, size_t)
	{
		if (cudaFree(pointer) != cudaSuccess)
			fail("cudaFree failed");
	}
};

int main(int argc, char **argv)
{
	static Runtime runtime;

	return measure(parse_options(argc, argv), &runtime);
}
