// Thrust's vectors and CUB's own cache. Only copies are used: the simulator runs no such kernel.
#include <cub/util_allocator.cuh>
#include <thrust/device_vector.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <string>
#include <vector>

namespace
{

using Data = std::vector<unsigned>;

void require(bool condition, const char *what)
{
	if (condition)
		return;
	std::fprintf(stderr, "%s failed\n", what);
	std::exit(1);
}

class ThrustBuffer
{
      public:
	explicit ThrustBuffer(const Data &data) : vector(data.begin(), data.end())
	{
	}

	void read(Data &data) const
	{
		thrust::copy(vector.begin(), vector.end(), data.begin());
	}

      private:
	thrust::device_vector<unsigned> vector;
};

// With its default bins, CUB keeps small blocks itself and frees those above 2 MiB at once.
class CubBuffer
{
      public:
	explicit CubBuffer(const Data &data) : bytes(data.size() * sizeof(data[0]))
	{
		require(!allocator().DeviceAllocate(&block, bytes), "DeviceAllocate");
		require(!cudaMemcpy(block, data.data(), bytes, cudaMemcpyHostToDevice), "upload");
	}
	CubBuffer(const CubBuffer &) = delete;
	CubBuffer &operator=(const CubBuffer &) = delete;

	~CubBuffer()
	{
		require(!allocator().DeviceFree(block), "DeviceFree");
	}

	void read(Data &data) const
	{
		require(!cudaMemcpy(data.data(), block, bytes, cudaMemcpyDeviceToHost), "download");
	}

      private:
	// Its destructor frees the cached blocks during exit.
	static cub::CachingDeviceAllocator &allocator()
	{
		static cub::CachingDeviceAllocator instance;
		return instance;
	}

	void *block = nullptr;
	size_t bytes;
};

Data pattern(unsigned round)
{
	const size_t counts[] = {100, 25000, 600000, 750000, 1000000};
	Data data(counts[round % 5]);
	std::iota(data.begin(), data.end(), round << 20U);
	return data;
}

// Several buffers are alive at once, so any overlap changes one of them.
template <typename Buffer> void round_trips()
{
	const unsigned rounds = 200;
	const unsigned window = 6;
	std::deque<Buffer> live;
	unsigned long long sum = 0;
	for (unsigned round = 0; round < rounds + window; round++) {
		if (round < rounds)
			live.emplace_back(pattern(round));
		if (round < window)
			continue;
		const Data expected = pattern(round - window);
		Data found(expected.size());
		live.front().read(found);
		live.pop_front();
		require(found == expected, "the comparison");
		sum = std::accumulate(found.begin(), found.end(), sum);
	}
	std::printf("%llu\n", sum);
}

void thrust_out_of_memory()
{
	try {
		(void)thrust::device_allocator<char>().allocate(size_t{1} << 42U).get();
		require(false, "running out of memory");
	} catch (const std::bad_alloc &error) {
		std::puts(error.what());
	}
}

} // namespace

int main(int argc, char **argv)
try {
	require(argc == 2, "reading the client's name");
	if (std::string(argv[1]) == "thrust") {
		round_trips<ThrustBuffer>();
		thrust_out_of_memory();
	} else {
		round_trips<CubBuffer>();
	}
	std::puts("paused");
	std::fflush(stdout);
	std::getchar();
	return 0;
} catch (const std::exception &error) {
	std::fprintf(stderr, "%s\n", error.what());
	return 1;
}
