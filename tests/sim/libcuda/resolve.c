/* resolve.c: both forms of cuGetProcAddress, and the names of errors. */
#include <string.h>

#include "process.h"

static CUdriverProcAddressQueryResult find(const char *name, int version, bool per_thread,
					   void **function)
{
	CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;

	/* Later rows are newer, and a per-thread variant follows its twin. */
	for (const struct variant *row = variants; row->name; row++) {
		if (row->version > driver_version || strcmp(row->name, name) != 0)
			continue;
		if (row->version <= version && (per_thread || !row->per_thread)) {
			*function = row->function;
			status = CU_GET_PROC_ADDRESS_SUCCESS;
		} else if (status != CU_GET_PROC_ADDRESS_SUCCESS) {
			status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
		}
	}
	return status;
}

static CUresult wrapped_alloc(CUdeviceptr *out, size_t bytes)
{
	return cuMemAlloc_v2(out, bytes);
}

static CUresult wrapped_free(CUdeviceptr address)
{
	return cuMemFree_v2(address);
}

/* As a profiler might: an address that is no export's. */
static void *wrap_if_asked(const char *name, void *function)
{
	if (!settings.wrapped || !strstr(settings.wrapped, name))
		return function;
	if (function == (void *)cuMemAlloc_v2)
		return (void *)wrapped_alloc;
	return function == (void *)cuMemFree_v2 ? (void *)wrapped_free : function;
}

ANY_TIME CUresult sim_cuGetProcAddress_v2(const char *name, void **function, int version,
					  cuuint64_t flags, CUdriverProcAddressQueryResult *status)
{
	if (!name || !function || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
		return CUDA_ERROR_INVALID_VALUE;
	/* Older drivers answer a version from the future with their newest variant. */
	if (driver_version >= 13000 && version > driver_version)
		return CUDA_ERROR_INVALID_VALUE;

	*function = NULL;
	CUdriverProcAddressQueryResult found = find(
		name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, function);
	*function = wrap_if_asked(name, *function);
	if (status)
		*status = found;
	return CUDA_SUCCESS;
}

ANY_TIME CUresult sim_cuGetProcAddress(const char *name, void **function, int version,
				       cuuint64_t flags)
{
	void *found;

	TRY(sim_cuGetProcAddress_v2(name, &found, version, flags, NULL));
	return found ? GIVE(function, found) : CUDA_ERROR_NOT_FOUND;
}

static CUresult describe(CUresult error, bool in_words, const char **text)
{
	for (const struct error_text *row = error_texts; row->name; row++)
		if (row->code == (int)error)
			return GIVE(text, in_words ? row->words : row->name);
	if (text)
		*text = NULL;
	return CUDA_ERROR_INVALID_VALUE;
}

ANY_TIME CUresult sim_cuGetErrorName(CUresult error, const char **text)
{
	return describe(error, false, text);
}

ANY_TIME CUresult sim_cuGetErrorString(CUresult error, const char **text)
{
	return describe(error, true, text);
}
