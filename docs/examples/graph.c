/* Captures a graph that needs a temporary buffer, and replays it after the buffer's free. */
#include <cuda_runtime_api.h>
#include <gpualloc.h>
#include <stdio.h>

#include "check.h"

static void queue_work(void *result, cudaStream_t stream)
{
	void *temporary;
	GPUALLOC(gpualloc_alloc(&temporary, 4096, 0, stream));
	CUDA(cudaMemsetAsync(temporary, 42, 4096, stream));
	CUDA(cudaMemcpyAsync(result, temporary, 1, cudaMemcpyDeviceToHost, stream));
	GPUALLOC(gpualloc_free(temporary));
}

int main(void)
{
	cudaStream_t stream;
	cudaGraph_t graph;
	cudaGraphExec_t executable;
	gpualloc_graph *pool = NULL;
	void *result;
	CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	CUDA(cudaMallocHost(&result, 1));

	GPUALLOC(gpualloc_graph_begin(&pool, stream));
	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	queue_work(result, stream);
	CUDA(cudaStreamEndCapture(stream, &graph));
	GPUALLOC(gpualloc_graph_end(pool));

	CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
	for (int i = 0; i < 10; i++)
		CUDA(cudaGraphLaunch(executable, stream));
	GPUALLOC(gpualloc_graph_release(pool));

	CUDA(cudaStreamSynchronize(stream));
	printf("%d\n", *(unsigned char *)result);
	CUDA(cudaGraphExecDestroy(executable));
	CUDA(cudaGraphDestroy(graph));
	CUDA(cudaFreeHost(result));
	return 0;
}
