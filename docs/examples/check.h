/* The examples' error handling: say what failed, and exit. */
#pragma once
#include <gpualloc.h>
#include <stdio.h>
#include <stdlib.h>

static inline void fail(const char *call, const char *cause)
{
	fprintf(stderr, "%s: %s\n", call, cause);
	exit(1);
}

#define GPUALLOC(call) ((call) ? fail(#call, gpualloc_last_error()) : (void)0)
#define CUDA(call) ((call) ? fail(#call, cudaGetErrorString(cudaGetLastError())) : (void)0)
