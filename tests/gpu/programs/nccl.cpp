/* nccl.cpp: collectives, and a send to itself, in a communicator of one rank. */
#include <nccl.h>

#include "program.hpp"

static void communicate(size_t rounds, Digest &digest)
{
	const int device = 0;
	ncclComm_t communicator;
	cudaStream_t stream;

	CHECK_OK(ncclCommInitAll(&communicator, 1, &device));
	CHECK_OK(cudaStreamCreate(&stream));
	for (size_t round = 0; round < rounds; round++) {
		const size_t count = 1024 << round % 10;
		float *sent = upload_pattern(count, round);
		float *reduced = device_array<float>(count), *received = device_array<float>(count);

		CHECK_OK(ncclAllReduce(sent, reduced, count, ncclFloat, ncclSum, communicator,
				       stream));
		CHECK_OK(ncclGroupStart());
		CHECK_OK(ncclSend(reduced, count, ncclFloat, 0, communicator, stream));
		CHECK_OK(ncclRecv(received, count, ncclFloat, 0, communicator, stream));
		CHECK_OK(ncclGroupEnd());
		CHECK_OK(cudaStreamSynchronize(stream));
		digest.add_device(received, count * sizeof(*received));
		for (float *array : {sent, reduced, received})
			CHECK_OK(cudaFree(array));
	}
	CHECK_OK(ncclCommDestroy(communicator));
}

int main(int argc, char **argv)
{
	return run_program(argc, argv, communicate);
}
