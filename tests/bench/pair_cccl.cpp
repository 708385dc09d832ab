/* pair_cccl.cpp: the peers that come with the toolkit, CUB's caching allocator and Thrust's pool.
 */
#include <cub/util_allocator.cuh>
#include <thrust/mr/disjoint_sync_pool.h>
#include <thrust/mr/new.h>
#include <thrust/system/cuda/memory_resource.h>

#include "harness.hpp"

struct Cub {
	cub::CachingDeviceAllocator cache;

	void *allocate(size_t bytes)
	{
		void *pointer;

		if (cache.DeviceAllocate(&pointer, bytes) != cudaSuccess)
			fail("CUB failed to allocate");
		return pointer;
	}

	void release(void *pointer, size_t)
	{
		if (cache.DeviceFree(pointer) != cudaSuccess)
			fail("CUB failed to free");
	}
};

struct Thrust {
	using Device = thrust::system::cuda::memory_resource;

	thrust::mr::disjoint_synchronized_pool_resource<Device, thrust::mr::new_delete_resource>
		pool;

	void *allocate(size_t bytes)
	{
		return pool.allocate(bytes).get();
	}

	void release(void *pointer, size_t bytes)
	{
		pool.deallocate(Device::pointer(pointer), bytes);
	}
};

int main(int argc, char **argv)
try {
	const Options options = parse_options(argc, argv);

	if (options.allocator == "thrust")
		return measure(options, new Thrust);
	if (options.allocator == "cub")
		return measure(options, new Cub);
	/* Powers of two from 256 bytes up, with no limit on the size of a block or of the cache. */
	return measure(options, new Cub{cub::CachingDeviceAllocator(2U, 8U)});
} catch (const std::exception &error) {
	fail(error.what());
}
