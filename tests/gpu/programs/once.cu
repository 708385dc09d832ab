/* once.cu: allocates once and then only computes, so a cache can only cost it time. */
#include "program.hpp"
#include "stir.cuh"

static void compute(size_t rounds, Digest &digest)
{
	const size_t count = 64 * MIB;
	uint32_t *words = device_array<uint32_t>(count);

	CHECK_OK(cudaMemset(words, 0, count * sizeof(*words)));
	for (size_t round = 0; round < rounds; round++)
		stir(words, count, nullptr);
	digest.add_device(words, MIB);
	CHECK_OK(cudaFree(words));
}

int main(int argc, char **argv)
{
	return run_program(argc, argv, compute);
}
