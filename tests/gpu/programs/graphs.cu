/* graphs.cu: captures and replays graphs, with allocations before, inside and after the capture. */
#include "program.hpp"
#include "stir.cuh"

namespace
{

constexpr size_t count = MIB, bytes = count * sizeof(uint32_t);

cudaGraphExec_t capture(cudaStream_t stream, uint32_t *words, uint32_t **made_inside)
{
	cudaGraphExec_t executable;
	cudaGraph_t graph;

	CHECK_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
	*made_inside = device_array<uint32_t>(count);
	CHECK_OK(cudaMemcpyAsync(*made_inside, words, bytes, cudaMemcpyDeviceToDevice, stream));
	stir(*made_inside, count, stream);
	CHECK_OK(cudaMemcpyAsync(words, *made_inside, bytes, cudaMemcpyDeviceToDevice, stream));
	CHECK_OK(cudaStreamEndCapture(stream, &graph));
	CHECK_OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
	CHECK_OK(cudaGraphDestroy(graph));
	return executable;
}

void replay_graphs(size_t rounds, Digest &digest)
{
	cudaStream_t stream;

	CHECK_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	for (size_t round = 0; round < rounds; round++) {
		uint32_t *words = device_array<uint32_t>(count), *made_inside;

		CHECK_OK(cudaMemsetAsync(words, static_cast<int>(round), bytes, stream));

		cudaGraphExec_t executable = capture(stream, words, &made_inside);

		for (size_t replay = 0; replay < 4; replay++) {
			float *bystander = upload_pattern(count, replay);

			CHECK_OK(cudaGraphLaunch(executable, stream));
			CHECK_OK(cudaStreamSynchronize(stream));
			digest.add_device(bystander, bytes);
			CHECK_OK(cudaFree(bystander));
		}
		digest.add_device(words, bytes);
		CHECK_OK(cudaGraphExecDestroy(executable));
		CHECK_OK(cudaFree(made_inside));
		CHECK_OK(cudaFree(words));
	}
}

} // namespace

int main(int argc, char **argv)
{
	return run_program(argc, argv, replay_graphs);
}
