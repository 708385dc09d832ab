/* sort.cu: sorts and reduces with Thrust, whose vectors and temporaries come and go each round. */
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include "program.hpp"

struct Scramble {
	uint32_t seed;

	__device__ uint32_t operator()(size_t index) const
	{
		return (static_cast<uint32_t>(index) + seed) * 2654435761U;
	}
};

static void sort_and_reduce(size_t rounds, Digest &digest)
{
	for (size_t round = 0; round < rounds; round++) {
		thrust::device_vector<uint32_t> keys(500000 + round % 16 * 50000);

		thrust::tabulate(keys.begin(), keys.end(), Scramble{static_cast<uint32_t>(round)});
		thrust::sort(keys.begin(), keys.end());
		digest.add(thrust::reduce(keys.begin(), keys.begin() + keys.size() / 2));
	}
}

int main(int argc, char **argv)
{
	return run_program(argc, argv, sort_and_reduce);
}
