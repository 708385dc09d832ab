/* launch.c: what nvcc's generated code calls. Each launch queues a kernel that does nothing. */
#include <string.h>

#include "runtime.h"

#define MAX_PENDING 16

static const char empty_kernel[] = ".version 6.4\n.target sm_52\n.address_size 64\n"
				   ".visible .entry gputest_nothing() { ret; }\n";

/* The arguments between <<< and >>>. Evaluating a kernel's arguments may launch another. */
static __thread struct configuration {
	dim3 grid, block;
	size_t shared_bytes;
	CUstream stream;
} pending[MAX_PENDING];
static __thread int pending_count;

void **rt_register_binary(void *binary) EXPORT_AS(__cudaRegisterFatBinary);
void **rt_register_binary(void *binary)
{
	static void *handle;

	return &handle;
}

#define IGNORED(function)  \
	int function(void) \
	{                  \
		return 1;  \
	}

int rt_register_end(void) EXPORT_AS(__cudaRegisterFatBinaryEnd);
int rt_unregister(void) EXPORT_AS(__cudaUnregisterFatBinary);
int rt_register_function(void) EXPORT_AS(__cudaRegisterFunction);
int rt_register_variable(void) EXPORT_AS(__cudaRegisterVar);
int rt_register_managed(void) EXPORT_AS(__cudaRegisterManagedVar);
int rt_register_host_variable(void) EXPORT_AS(__cudaRegisterHostVar);
int rt_register_texture(void) EXPORT_AS(__cudaRegisterTexture);
int rt_register_surface(void) EXPORT_AS(__cudaRegisterSurface);
int rt_init_module(void) EXPORT_AS(__cudaInitModule);

IGNORED(rt_register_end)
IGNORED(rt_unregister)
IGNORED(rt_register_function)
IGNORED(rt_register_variable)
IGNORED(rt_register_managed)
IGNORED(rt_register_host_variable)
IGNORED(rt_register_texture)
IGNORED(rt_register_surface)
IGNORED(rt_init_module)

ANY_TIME cudaError_t rt___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
						    CUstream stream)
{
	if (pending_count == MAX_PENDING)
		return cudaErrorInvalidConfiguration;
	pending[pending_count++] = (struct configuration){grid, block, shared_bytes, stream};
	return cudaSuccess;
}

ANY_TIME cudaError_t rt___cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
						   CUstream *stream)
{
	if (!pending_count)
		return cudaErrorMissingConfiguration;
	const struct configuration *last = &pending[--pending_count];
	*grid = last->grid;
	*block = last->block;
	*shared_bytes = last->shared_bytes;
	*stream = last->stream;
	return cudaSuccess;
}

ANY_TIME cudaError_t rt___cudaGetKernel(const void **out, const void *function)
{
	*out = function;
	return cudaSuccess;
}

IN_CONTEXT cudaError_t rt_cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
					   void **arguments, size_t shared_bytes, CUstream stream)
{
	CUfunction function;
	CUmodule module;

	/* Loading is cheap, and a kept module would have to follow every reset. */
	TRY(DRIVER(cuModuleLoadData, &module, empty_kernel));
	cudaError_t result = DRIVER(cuModuleGetFunction, &function, module, "gputest_nothing");
	if (!result)
		result = DRIVER(cuLaunchKernel, function, grid.x, grid.y, grid.z, block.x, block.y,
				block.z, 0, stream, NULL, NULL);
	rt_driver()->cuModuleUnload(module);
	return result;
}

IN_CONTEXT cudaError_t rt___cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
					     void **arguments, size_t shared_bytes, CUstream stream)
{
	return rt_cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

IN_CONTEXT cudaError_t rt_cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
					      void **arguments)
{
	if (!config)
		return cudaErrorInvalidValue;
	return rt_cudaLaunchKernel(kernel, config->gridDim, config->blockDim, arguments,
				   config->dynamicSmemBytes, config->stream);
}

IN_CONTEXT cudaError_t rt_cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *kernel)
{
	if (!out)
		return cudaErrorInvalidValue;
	/* Runtime 11 knows a shorter structure. */
	memset(out, 0,
	       rt_version < 12000 ? offsetof(struct cudaFuncAttributes, clusterDimMustBeSet)
				  : sizeof(*out));
	out->maxThreadsPerBlock = 1024;
	out->numRegs = 32;
	out->ptxVersion = out->binaryVersion = 80;
	return cudaSuccess;
}

IN_CONTEXT cudaError_t rt_cudaFuncSetAttribute(const void *kernel, int attribute, int value)
{
	return cudaSuccess;
}

IN_CONTEXT cudaError_t rt_cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks,
									const void *kernel,
									int threads,
									size_t shared_bytes)
{
	if (!blocks || threads <= 0)
		return cudaErrorInvalidValue;
	*blocks = 2048 / threads;
	return cudaSuccess;
}

IN_CONTEXT cudaError_t rt_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
	int *blocks, const void *kernel, int threads, size_t shared_bytes, unsigned flags)
{
	return rt_cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads,
								shared_bytes);
}
