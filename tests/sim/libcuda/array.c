/* array.c: CUDA arrays, which take capacity and hold no data. */
#include <stdlib.h>

#include "capture.h"
#include "memory.h"

struct array {
	void *handle;
	struct context *context;
	size_t bytes;
};

static size_t channel_bytes(CUarray_format format)
{
	switch (format) {
	case CU_AD_FORMAT_UNSIGNED_INT8:
	case CU_AD_FORMAT_SIGNED_INT8:
		return 1;
	case CU_AD_FORMAT_UNSIGNED_INT16:
	case CU_AD_FORMAT_SIGNED_INT16:
	case CU_AD_FORMAT_HALF:
		return 2;
	default:
		return 4;
	}
}

static void array_destroy(struct array *array)
{
	capacity_give(array->context->device, array->bytes);
	handle_close(HANDLE_ARRAY, array->handle);
	free(array);
}

void arrays_forget(struct context *context)
{
	struct array *array;

	for (size_t cursor = 0; (array = handle_next(HANDLE_ARRAY, &cursor));)
		if (array->context == context)
			array_destroy(array);
}

IN_CONTEXT CUresult sim_cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
	const size_t longest = (size_t)1 << 17;

	if (!out || !shape || !shape->Width || !shape->NumChannels || shape->NumChannels > 4 ||
	    shape->Width > longest || shape->Height > longest || shape->Depth > longest)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(capture_check_unsafe());

	size_t bytes = channel_bytes(shape->Format) * shape->NumChannels * shape->Width;
	bytes *= (shape->Height ? shape->Height : 1) * (shape->Depth ? shape->Depth : 1);
	bytes = round_up(bytes, PAGE_BYTES);
	TRY(capacity_take(context_current()->device, bytes));
	struct array *array = allocate(sizeof(*array));
	*array = (struct array){handle_open(HANDLE_ARRAY, array), context_current()->root, bytes};
	return GIVE(out, array->handle);
}

IN_CONTEXT CUresult sim_cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
	if (!shape)
		return CUDA_ERROR_INVALID_VALUE;
	CUDA_ARRAY3D_DESCRIPTOR flat = {
		.Width = shape->Width,
		.Height = shape->Height,
		.Format = shape->Format,
		.NumChannels = shape->NumChannels,
	};
	return sim_cuArray3DCreate_v2(out, &flat);
}

/* Only the first level counts. */
IN_CONTEXT CUresult sim_cuMipmappedArrayCreate(CUmipmappedArray *out,
					       const CUDA_ARRAY3D_DESCRIPTOR *shape,
					       unsigned levels)
{
	return sim_cuArray3DCreate_v2((CUarray *)out, shape);
}

AFTER_INIT CUresult sim_cuArrayDestroy(CUarray handle)
{
	struct array *array = handle_object(HANDLE_ARRAY, handle);

	if (!array)
		return CUDA_ERROR_INVALID_HANDLE;
	array_destroy(array);
	return CUDA_SUCCESS;
}

AFTER_INIT CUresult sim_cuMipmappedArrayDestroy(CUmipmappedArray handle)
{
	return sim_cuArrayDestroy((CUarray)handle);
}
