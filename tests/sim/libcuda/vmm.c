/* vmm.c: physical memory, reserved addresses and mappings. They outlive every context. */
#include <stdlib.h>
#include <sys/mman.h>

#include "memory.h"

struct physical {
	int device;
	size_t bytes;
	/* The handle and each mapping. */
	unsigned references;
	uint8_t *data;
};

struct reservation {
	struct reservation *next;
	uint64_t base;
	size_t bytes;
};

static struct reservation *reservations;

static bool is_whole_pages(size_t bytes)
{
	return bytes && bytes % PAGE_BYTES == 0;
}

static void physical_release(struct physical *physical)
{
	if (--physical->references)
		return;
	if (physical->data)
		munmap(physical->data, physical->bytes);
	capacity_give(physical->device, physical->bytes);
	free(physical);
}

/* The link to the reservation that holds the whole range, or to the list's end. */
static struct reservation **find_reservation(uint64_t address, size_t bytes)
{
	struct reservation **link = &reservations;

	while (*link &&
	       (bytes > (*link)->bytes || address - (*link)->base > (*link)->bytes - bytes))
		link = &(*link)->next;
	return link;
}

LOCK_FREE CUresult sim_cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *prop,
						     CUmemAllocationGranularity_flags option)
{
	return prop ? GIVE(out, PAGE_BYTES) : CUDA_ERROR_INVALID_VALUE;
}

AFTER_INIT CUresult sim_cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
				    const CUmemAllocationProp *prop, unsigned long long flags)
{
	if (!out || !prop || flags || !is_whole_pages(bytes) ||
	    prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(device_check(prop->location.id));
	TRY(capacity_take(prop->location.id, bytes));
	struct physical *physical = allocate(sizeof(*physical));
	*physical = (struct physical){.device = prop->location.id, .bytes = bytes, .references = 1};
	return GIVE(out, (uintptr_t)handle_open(HANDLE_PHYSICAL, physical));
}

AFTER_INIT CUresult sim_cuMemRelease(CUmemGenericAllocationHandle handle)
{
	struct physical *physical = handle_object(HANDLE_PHYSICAL, (void *)handle);

	if (!physical)
		return CUDA_ERROR_INVALID_VALUE;
	handle_close(HANDLE_PHYSICAL, (void *)handle);
	physical_release(physical);
	return CUDA_SUCCESS;
}

AFTER_INIT CUresult sim_cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment,
					    CUdeviceptr hint, unsigned long long flags)
{
	if (!out || flags || !is_whole_pages(bytes))
		return CUDA_ERROR_INVALID_VALUE;
	if (alignment > PAGE_BYTES)
		return CUDA_ERROR_NOT_SUPPORTED;
	uint64_t base = addresses_take(REGION_MAPPED, bytes);
	if (!base)
		return CUDA_ERROR_OUT_OF_MEMORY;
	struct reservation *reservation = allocate(sizeof(*reservation));
	*reservation = (struct reservation){reservations, base, bytes};
	reservations = reservation;
	return GIVE(out, base);
}

AFTER_INIT CUresult sim_cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
	struct reservation **link = find_reservation(address, bytes), *reservation = *link;

	if (!reservation || reservation->bytes != bytes || memory_overlapping(address, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	addresses_give(REGION_MAPPED, address, bytes);
	*link = reservation->next;
	free(reservation);
	return CUDA_SUCCESS;
}

AFTER_INIT CUresult sim_cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
				 CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct physical *physical = handle_object(HANDLE_PHYSICAL, (void *)handle);

	if (!physical || offset || flags || bytes != physical->bytes || address % PAGE_BYTES ||
	    !*find_reservation(address, bytes) || memory_overlapping(address, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	if (!physical->data)
		physical->data = map_zeros(bytes);
	physical->references++;
	memory_insert(&(struct allocation){
		.base = address,
		.bytes = bytes,
		.span = bytes,
		.kind = MEMORY_MAPPED,
		.device = physical->device,
		.data = physical->data,
		.physical = physical,
	});
	return CUDA_SUCCESS;
}

/* The range must be made of whole mappings. */
static CUresult check_mapped(uint64_t address, size_t bytes)
{
	size_t covered = 0;

	while (covered < bytes) {
		const struct allocation *mapping = memory_at(address + covered);
		if (!mapping || mapping->kind != MEMORY_MAPPED)
			return CUDA_ERROR_INVALID_VALUE;
		covered += mapping->span;
	}
	return bytes && covered == bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

AFTER_INIT CUresult sim_cuMemUnmap(CUdeviceptr address, size_t bytes)
{
	struct allocation *mapping;

	TRY(check_mapped(address, bytes));
	while ((mapping = memory_overlapping(address, bytes))) {
		physical_release(mapping->physical);
		memory_destroy(mapping);
	}
	return CUDA_SUCCESS;
}

AFTER_INIT CUresult sim_cuMemSetAccess(CUdeviceptr address, size_t bytes,
				       const CUmemAccessDesc *access, size_t count)
{
	unsigned named = 0, allowed = 0;

	TRY(access ? check_mapped(address, bytes) : CUDA_ERROR_INVALID_VALUE);
	for (size_t i = 0; i < count; i++) {
		TRY(device_check(access[i].location.id));
		named |= 1U << access[i].location.id;
		if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
			allowed |= 1U << access[i].location.id;
	}
	for (size_t covered = 0; covered < bytes;) {
		struct allocation *mapping = memory_at(address + covered);
		mapping->readers = (mapping->readers & ~named) | allowed;
		covered += mapping->span;
	}
	return CUDA_SUCCESS;
}
