/* stir.cuh: a kernel whose result depends on every earlier one. */
#pragma once
#include <cstdint>
#include <cuda_runtime_api.h>

static __global__ void stir_words(uint32_t *words)
{
	const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;

	words[i] = words[i] * 1664525U + i;
}

/* `count` is a multiple of 256. */
inline void stir(uint32_t *words, size_t count, cudaStream_t stream)
{
	stir_words<<<static_cast<unsigned>(count / 256), 256, 0, stream>>>(words);
}
