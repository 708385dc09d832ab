/*
 * pipeline.cu: filters video frames on four streams, as OpenCV code does: every frame gets new
 * pitched images and a new pinned staging buffer, and is waited for before they are freed.
 */
#include <cstring>

#include "program.hpp"

namespace
{

constexpr size_t width = 1920, height = 1080, lanes = 4;

struct Frame {
	cudaStream_t stream;
	void *staging;
	void *input;
	void *output;
};

__global__ void blur_rows(const uint8_t *input, uint8_t *output, size_t pitch)
{
	const size_t x = blockIdx.x * blockDim.x + threadIdx.x;
	const size_t row = blockIdx.y * pitch;

	output[row + x] =
		static_cast<uint8_t>((input[row + x] * 3 + input[row + (x + 1) % width]) / 4);
}

void submit(Frame &frame, size_t number)
{
	size_t pitch;

	CHECK_OK(cudaMallocHost(&frame.staging, width * height));
	CHECK_OK(cudaMallocPitch(&frame.input, &pitch, width, height));
	CHECK_OK(cudaMallocPitch(&frame.output, &pitch, width, height));
	for (size_t y = 0; y < height; y++)
		memset(static_cast<uint8_t *>(frame.staging) + y * width,
		       static_cast<int>((number + y) % 251), width);

	CHECK_OK(cudaMemcpy2DAsync(frame.input, pitch, frame.staging, width, width, height,
				   cudaMemcpyHostToDevice, frame.stream));
	/* The filter leaves the last row alone, so the output starts as a copy. */
	CHECK_OK(cudaMemcpy2DAsync(frame.output, pitch, frame.input, pitch, width, height,
				   cudaMemcpyDeviceToDevice, frame.stream));
	blur_rows<<<dim3(width / 128, height - 1), 128, 0, frame.stream>>>(
		static_cast<uint8_t *>(frame.input), static_cast<uint8_t *>(frame.output), pitch);
	CHECK_OK(cudaMemcpy2DAsync(frame.staging, width, frame.output, pitch, width, height,
				   cudaMemcpyDeviceToHost, frame.stream));
}

void retire(Frame &frame, Digest &digest)
{
	CHECK_OK(cudaStreamSynchronize(frame.stream));
	for (size_t y = 0; y < height; y++)
		digest.add(static_cast<uint8_t *>(frame.staging)[y * width + y]);
	CHECK_OK(cudaFree(frame.input));
	CHECK_OK(cudaFree(frame.output));
	CHECK_OK(cudaFreeHost(frame.staging));
}

void filter_frames(size_t count, Digest &digest)
{
	Frame frames[lanes];

	for (Frame &frame : frames)
		CHECK_OK(cudaStreamCreateWithFlags(&frame.stream, cudaStreamNonBlocking));
	for (size_t number = 0; number < count + lanes; number++) {
		if (number >= lanes)
			retire(frames[number % lanes], digest);
		if (number < count)
			submit(frames[number % lanes], number);
	}
}

} // namespace

int main(int argc, char **argv)
{
	return run_program(argc, argv, filter_frames);
}
