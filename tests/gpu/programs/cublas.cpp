/* cublas.cpp: matrix products, with a new handle, and so a new workspace, for each. */
#include <cublas_v2.h>

#include "program.hpp"

static void multiply(size_t rounds, Digest &digest)
{
	const float one = 1, zero = 0;

	for (size_t round = 0; round < rounds; round++) {
		const int n = 200 + static_cast<int>(round % 4) * 100;
		const size_t count = static_cast<size_t>(n) * n;
		float *a = upload_pattern(count, round), *b = upload_pattern(count, round + 1);
		float *c = device_array<float>(count);
		cublasHandle_t handle;

		CHECK_OK(cublasCreate(&handle));
		CHECK_OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, b, n,
				     &zero, c, n));
		digest.add_device(c, count * sizeof(*c));
		CHECK_OK(cublasDestroy(handle));
		for (float *matrix : {a, b, c})
			CHECK_OK(cudaFree(matrix));
	}
}

int main(int argc, char **argv)
{
	return run_program(argc, argv, multiply);
}
