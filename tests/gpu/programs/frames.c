/*
 * frames.c: the ordinary CUDA program of tools/demo. Every frame takes new device buffers and frees
 * them. With --stay it then keeps one buffer and waits for the end of its input.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	FRAMES = 2000,
	MIB = 1 << 20,
	ROW_BYTES = 4096
};

static void check(cudaError_t error)
{
	if (error == cudaSuccess)
		return;
	fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
	exit(1);
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static unsigned process_frame(int number)
{
	const size_t bytes = (size_t)(1 + number % 4) * 8 * MIB;
	unsigned char row[ROW_BYTES];
	void *input, *output, *scratch;
	unsigned sum = 0;

	check(cudaMalloc(&input, bytes));
	check(cudaMalloc(&output, bytes));
	check(cudaMalloc(&scratch, ROW_BYTES));

	check(cudaMemset(input, number % 251, ROW_BYTES));
	check(cudaMemcpy(scratch, input, ROW_BYTES, cudaMemcpyDeviceToDevice));
	check(cudaMemcpy(output, scratch, ROW_BYTES, cudaMemcpyDeviceToDevice));
	check(cudaMemcpy(row, output, ROW_BYTES, cudaMemcpyDeviceToHost));

	check(cudaFree(scratch));
	check(cudaFree(output));
	check(cudaFree(input));
	for (size_t i = 0; i < ROW_BYTES; i++)
		sum += row[i];
	return sum;
}

int main(int argc, char **argv)
{
	unsigned checksum = 0;
	void *model;

	check(cudaMalloc(&model, 16 * MIB));

	const double start = now_ms();

	for (int number = 0; number < FRAMES; number++)
		checksum = checksum * 31 + process_frame(number);
	printf("%d frames, %d calls of cudaMalloc, checksum %08x\n", FRAMES, 3 * FRAMES + 1,
	       checksum);
	printf("time: %.0f ms\n", now_ms() - start);
	fflush(stdout);

	while (argc > 1 && strcmp(argv[1], "--stay") == 0 && getchar() != EOF)
		continue;
	check(cudaFree(model));
	return 0;
}
