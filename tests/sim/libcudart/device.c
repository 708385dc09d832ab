/* device.c: the current device, its primary context, its properties and its peers. */
#include <pthread.h>
#include <string.h>

#include "runtime.h"

#define MAX_DEVICES 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The primary contexts to which the runtime holds one reference. */
static CUcontext primaries[MAX_DEVICES];
static __thread int chosen_device;

static cudaError_t retain_locked(int device)
{
	bool held = primaries[device];
	unsigned flags;
	int active;

	TRY(DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active));
	if (held && active)
		return cudaSuccess;
	TRY(DRIVER(cuDevicePrimaryCtxRetain, &primaries[device], device));
	/* A reset leaves the old reference in place, and only a retain revives the context. */
	return held ? DRIVER(cuDevicePrimaryCtxRelease, device) : cudaSuccess;
}

static cudaError_t primary_of(int device, CUcontext *context)
{
	if (device < 0 || device >= MAX_DEVICES)
		return cudaErrorInvalidDevice;
	pthread_mutex_lock(&lock);
	cudaError_t result = retain_locked(device);
	*context = primaries[device];
	pthread_mutex_unlock(&lock);
	return result;
}

/* The device whose primary context this is, or -1. */
static int device_of_primary(CUcontext context)
{
	int device = MAX_DEVICES - 1;

	pthread_mutex_lock(&lock);
	while (device >= 0 && primaries[device] != context)
		device--;
	pthread_mutex_unlock(&lock);
	return device;
}

AFTER_INIT cudaError_t rt_cudaSetDevice(int device)
{
	CUcontext context;

	TRY(primary_of(device, &context));
	chosen_device = device;
	return DRIVER(cuCtxSetCurrent, context);
}

cudaError_t rt_enter_context(void)
{
	CUcontext current, primary;
	CUdevice device;

	TRY(DRIVER(cuCtxGetCurrent, &current));
	if (!current)
		return rt_cudaSetDevice(chosen_device);
	cudaError_t result = DRIVER(cuCtxGetDevice, &device);
	if (result != cudaErrorContextIsDestroyed)
		return result;
	/* A primary context that was reset comes back; any other stays destroyed. */
	device = device_of_primary(current);
	TRY(primary_of(device < 0 ? chosen_device : device, &primary));
	return primary == current ? cudaSuccess : result;
}

AFTER_INIT cudaError_t rt_cudaGetDevice(int *device)
{
	if (!device)
		return cudaErrorInvalidValue;
	if (DRIVER(cuCtxGetDevice, device))
		*device = chosen_device;
	return cudaSuccess;
}

ANY_TIME cudaError_t rt_cudaGetDeviceCount(int *count)
{
	if (count)
		*count = 0;
	TRY(rt_begin(NEED_AFTER_INIT, false));
	return DRIVER(cuDeviceGetCount, count);
}

AFTER_INIT cudaError_t rt_cudaDeviceReset(void)
{
	CUcontext current, primary;
	int device;

	TRY(rt_cudaGetDevice(&device));
	TRY(DRIVER(cuCtxGetCurrent, &current));
	if (current && device_of_primary(current) < 0) {
		TRY(primary_of(device, &primary));
		/* The program's own context is not the runtime's to destroy. */
		if (primary != current)
			return cudaSuccess;
	}
	rt_clear_error();
	return DRIVER(cuDevicePrimaryCtxReset, device);
}

IN_CONTEXT cudaError_t rt_cudaDeviceSynchronize(void)
{
	if (rt_driver()->synchronize_context)
		return DRIVER(synchronize_context, NULL);
	return (cudaError_t)rt_driver()->cuCtxSynchronize();
}

AFTER_INIT cudaError_t rt_cudaSetDeviceFlags(unsigned flags)
{
	return DRIVER(cuDevicePrimaryCtxSetFlags, chosen_device, flags);
}

IN_CONTEXT cudaError_t rt_cudaDeviceSetLimit(CUlimit limit, size_t value)
{
	return DRIVER(cuCtxSetLimit, limit, value);
}

AFTER_INIT cudaError_t rt_cudaDeviceGetAttribute(int *value, CUdevice_attribute attribute,
						 int device)
{
	return DRIVER(cuDeviceGetAttribute, value, attribute, device);
}

AFTER_INIT cudaError_t rt_cudaDeviceGetPCIBusId(char *text, int length, int device)
{
	return DRIVER(cuDeviceGetPCIBusId, text, length, device);
}

IN_CONTEXT cudaError_t rt_cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	return DRIVER(cuCtxGetStreamPriorityRange, least, greatest);
}

AFTER_INIT cudaError_t rt_cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	return DRIVER(cuDeviceCanAccessPeer, can, device, peer);
}

IN_CONTEXT cudaError_t rt_cudaDeviceEnablePeerAccess(int device, unsigned flags)
{
	CUcontext peer;

	TRY(primary_of(device, &peer));
	return DRIVER(cuCtxEnablePeerAccess, peer, flags);
}

IN_CONTEXT cudaError_t rt_cudaDeviceDisablePeerAccess(int device)
{
	CUcontext peer;

	TRY(primary_of(device, &peer));
	return DRIVER(cuCtxDisablePeerAccess, peer);
}

/*
 * cudaDeviceProp lost members in CUDA 13, and one set of headers must serve all three runtimes. So
 * each row has the member's offset before and since; the build checks the column that it can.
 */
#define PROPERTIES(X)                                                                 \
	X(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK, 296, 296)                   \
	X(regsPerBlock, MAX_REGISTERS_PER_BLOCK, 304, 304)                            \
	X(warpSize, WARP_SIZE, 308, 308)                                              \
	X(memPitch, MAX_PITCH, 312, 312)                                              \
	X(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK, 320, 320)                        \
	X(maxThreadsDim[0], MAX_BLOCK_DIM_X, 324, 324)                                \
	X(maxThreadsDim[1], MAX_BLOCK_DIM_Y, 328, 328)                                \
	X(maxThreadsDim[2], MAX_BLOCK_DIM_Z, 332, 332)                                \
	X(maxGridSize[0], MAX_GRID_DIM_X, 336, 336)                                   \
	X(maxGridSize[1], MAX_GRID_DIM_Y, 340, 340)                                   \
	X(maxGridSize[2], MAX_GRID_DIM_Z, 344, 344)                                   \
	X(totalConstMem, TOTAL_CONSTANT_MEMORY, 352, 352)                             \
	X(major, COMPUTE_CAPABILITY_MAJOR, 360, 360)                                  \
	X(minor, COMPUTE_CAPABILITY_MINOR, 364, 364)                                  \
	X(textureAlignment, TEXTURE_ALIGNMENT, 368, 368)                              \
	X(multiProcessorCount, MULTIPROCESSOR_COUNT, 388, 384)                        \
	X(canMapHostMemory, CAN_MAP_HOST_MEMORY, 400, 392)                            \
	X(pciBusID, PCI_BUS_ID, 584, 568)                                             \
	X(unifiedAddressing, UNIFIED_ADDRESSING, 604, 588)                            \
	X(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR, 624, 604)      \
	X(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 640, 624) \
	X(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR, 648, 632)          \
	X(managedMemory, MANAGED_MEMORY, 652, 636)                                    \
	X(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 696, 672)        \
	X(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR, 712, 688)

#if CUDA_VERSION < 13000
#define IN_HEADERS(before, since) (before)
#else
#define IN_HEADERS(before, since) (since)
#endif
#define AS_CHECK(member, attribute, before, since)                                           \
	_Static_assert(offsetof(struct cudaDeviceProp, member) == IN_HEADERS(before, since), \
		       #member);
PROPERTIES(AS_CHECK)

#define AS_ROW(member, attribute, before, since) {CU_DEVICE_ATTRIBUTE_##attribute, {before, since}},
static const struct {
	CUdevice_attribute attribute;
	size_t offsets[2];
} properties[] = {PROPERTIES(AS_ROW)};

AFTER_INIT cudaError_t rt_cudaGetDeviceProperties(struct cudaDeviceProp *out, int device)
{
	static const size_t sizes[] = {728, 1032, 1008};

	if (!out)
		return cudaErrorInvalidValue;
	memset(out, 0, sizes[rt_version / 1000 - 11]);
	TRY(DRIVER(cuDeviceGetName, out->name, sizeof(out->name), device));
	TRY(DRIVER(cuDeviceGetUuid, &out->uuid, device));
	TRY(DRIVER(cuDeviceTotalMem, &out->totalGlobalMem, device));
	for (size_t i = 0; i < sizeof(properties) / sizeof(*properties); i++) {
		/* An int also fills the low half of a zeroed size_t. */
		int *member = (int *)((char *)out + properties[i].offsets[rt_version >= 13000]);
		TRY(DRIVER(cuDeviceGetAttribute, member, properties[i].attribute, device));
	}
	return cudaSuccess;
}

AFTER_INIT cudaError_t rt_cudaGetDeviceProperties_v2(struct cudaDeviceProp *out, int device)
{
	return rt_cudaGetDeviceProperties(out, device);
}
