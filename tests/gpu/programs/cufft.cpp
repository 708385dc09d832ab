/* cufft.cpp: transforms, with a new plan, and so a new work area, for each. */
#include <cufft.h>

#include "program.hpp"

static void transform(size_t rounds, Digest &digest)
{
	for (size_t round = 0; round < rounds; round++) {
		const int length = 65536 << round % 3;
		const size_t count = static_cast<size_t>(length) * 2;
		auto *signal = reinterpret_cast<cufftComplex *>(upload_pattern(count, round));
		cufftHandle plan;

		CHECK_OK(cufftPlan1d(&plan, length, CUFFT_C2C, 1));
		CHECK_OK(cufftExecC2C(plan, signal, signal, CUFFT_FORWARD));
		digest.add_device(signal, count * sizeof(float));
		CHECK_OK(cufftDestroy(plan));
		CHECK_OK(cudaFree(signal));
	}
}

int main(int argc, char **argv)
{
	return run_program(argc, argv, transform);
}
