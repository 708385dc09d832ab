/*
 * program.hpp: shared by ordinary CUDA programs that know nothing of gpualloc. Each prints its
 * results, which must not depend on the allocator, and lines that start with "time".
 */
#pragma once
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime_api.h>
#include <vector>

#include "check.h"

class Stopwatch
{
      public:
	double microseconds() const
	{
		return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
	}

      private:
	using Clock = std::chrono::steady_clock;
	Clock::time_point start = Clock::now();
};

/* FNV-1a over 32-bit words. */
class Digest
{
      public:
	void add(uint64_t word)
	{
		value = (value ^ word) * UINT64_C(0x100000001b3);
	}

	void add_device(const void *address, size_t bytes)
	{
		std::vector<uint32_t> words(bytes / sizeof(uint32_t));

		CHECK_OK(cudaMemcpy(words.data(), address, bytes, cudaMemcpyDeviceToHost));
		for (uint32_t word : words)
			add(word);
	}

	unsigned long long value = UINT64_C(0xcbf29ce484222325);
};

template <class T> T *device_array(size_t count)
{
	void *pointer;

	CHECK_OK(cudaMalloc(&pointer, count * sizeof(T)));
	return static_cast<T *>(pointer);
}

/* Small whole numbers, whose sums and products are exact in any order. */
inline float *upload_pattern(size_t count, size_t seed)
{
	std::vector<float> values(count);
	float *array = device_array<float>(count);

	for (size_t i = 0; i < count; i++)
		values[i] = static_cast<float>((i * 7 + seed) % 13) - 6;
	CHECK_OK(cudaMemcpy(array, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));
	/* A copy from pageable memory may return before it lands. */
	CHECK_OK(cudaStreamSynchronize(nullptr));
	return array;
}

/* Runs `work` for the number of rounds on the command line, once the context exists. */
inline int run_program(int argc, char **argv, void (*work)(size_t rounds, Digest &digest))
{
	Digest digest;

	CHECK_EQ(argc, 2);
	CHECK_OK(cudaFree(nullptr));

	const Stopwatch stopwatch;

	work(strtoul(argv[1], nullptr, 10), digest);
	CHECK_OK(cudaGetLastError());
	printf("time work: %.0f\nresult: %016llx\n", stopwatch.microseconds(), digest.value);
	return 0;
}
