/* cuda_prelude.h: what nvcc declares unasked, so that clang-tidy can parse a .cu file. */
#pragma once
#pragma clang system_header

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))

#include <__clang_cuda_builtin_vars.h>
#include <cuda_runtime.h>

extern "C" cudaError_t cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0,
					 cudaStream_t stream = 0);
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0,
						void *stream = 0);

template <class T, class U> __device__ T atomicAdd(T *address, U value);
__device__ long long clock64();
__device__ void __nanosleep(unsigned nanoseconds);
__device__ void __threadfence_system();
__device__ void __trap();
