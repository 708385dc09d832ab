/* Fills buffers on one stream, reads them on another, and never waits in between. */
#include <cuda_runtime_api.h>
#include <gpualloc.h>
#include <stdio.h>

#include "check.h"

int main(void)
{
	const size_t bytes = 1 << 20;
	cudaStream_t producer;
	cudaStream_t consumer;
	cudaEvent_t filled;
	void *results;
	CUDA(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
	CUDA(cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking));
	CUDA(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming));
	GPUALLOC(gpualloc_alloc(&results, 3, GPUALLOC_PINNED, consumer));
	char *letters = results;

	for (int i = 0; i < 3; i++) {
		void *buffer;
		GPUALLOC(gpualloc_alloc(&buffer, bytes, 0, producer));
		CUDA(cudaMemsetAsync(buffer, 'a' + i, bytes, producer));
		CUDA(cudaEventRecord(filled, producer));

		CUDA(cudaStreamWaitEvent(consumer, filled, 0));
		CUDA(cudaMemcpyAsync(letters + i, buffer, 1, cudaMemcpyDeviceToHost, consumer));
		/* Without this, the next round could overwrite the buffer before the copy. */
		GPUALLOC(gpualloc_record_stream(buffer, consumer));
		GPUALLOC(gpualloc_free(buffer));
	}

	CUDA(cudaStreamSynchronize(consumer));
	printf("%.3s\n", letters);
	GPUALLOC(gpualloc_free(results));
	return 0;
}
