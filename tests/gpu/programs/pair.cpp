/* pair.cpp: the time of one allocate+free pair on an idle device, by size. */
#include <algorithm>
#include <cub/util_allocator.cuh>
#include <string>

#include "program.hpp"

namespace
{

/* The median of seven batches, each of which ends with the device idle. */
template <class Pair> double time_pair_us(const Pair &pair, size_t bytes, double batch_us)
{
	const auto batch = [&](size_t pairs) {
		const Stopwatch stopwatch;

		for (size_t i = 0; i < pairs; i++)
			pair(bytes);
		CHECK_OK(cudaDeviceSynchronize());
		return stopwatch.microseconds();
	};
	std::vector<double> times(7);
	size_t pairs = 4;

	batch(pairs);
	while (batch(pairs) < batch_us)
		pairs *= 2;
	for (double &time : times)
		time = batch(pairs) / static_cast<double>(pairs);
	std::sort(times.begin(), times.end());
	return times[times.size() / 2];
}

template <class Pair> void time_sizes(const Pair &pair, double batch_us)
{
	for (size_t bytes :
	     {size_t{256}, 4 * KIB, 64 * KIB, MIB, 2 * MIB, 16 * MIB, 256 * MIB, GIB})
		printf("time %zu: %.3f\n", bytes, time_pair_us(pair, bytes, batch_us));
}

void plain_pair(size_t bytes)
{
	CHECK_OK(cudaFree(device_array<char>(bytes)));
}

/* With its default threshold the driver's pool would give its memory back at every wait. */
void time_async(double batch_us)
{
	uint64_t threshold = UINT64_MAX;
	cudaStream_t stream;
	cudaMemPool_t pool;

	CHECK_OK(cudaDeviceGetDefaultMemPool(&pool, 0));
	CHECK_OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
	CHECK_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

	const auto pair = [stream](size_t bytes) {
		void *pointer;

		CHECK_OK(cudaMallocAsync(&pointer, bytes, stream));
		CHECK_OK(cudaFreeAsync(pointer, stream));
	};

	time_sizes(pair, batch_us);
}

/* Bins of powers of two with no limit, since by default CUB caches nothing above 2 MiB. */
void time_cub(double batch_us)
{
	cub::CachingDeviceAllocator cache(2U, 8U);
	const auto pair = [&cache](size_t bytes) {
		void *pointer;

		CHECK_OK(cache.DeviceAllocate(&pointer, bytes));
		CHECK_OK(cache.DeviceFree(pointer));
	};

	time_sizes(pair, batch_us);
}

} // namespace

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: %s plain|async|cub MICROSECONDS_A_BATCH", argv[0]);

	const std::string allocator = argv[1];
	const double batch_us = strtod(argv[2], nullptr);

	CHECK_OK(cudaFree(nullptr));
	if (allocator == "async")
		time_async(batch_us);
	else if (allocator == "cub")
		time_cub(batch_us);
	else
		time_sizes(plain_pair, batch_us);
	return 0;
}
