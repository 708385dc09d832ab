/*
 * placement.h: which segment a large block goes into, how much to ask of the device, and how much
 * to keep. Splitting is free while the bytes that it could strand stay under a quarter of the
 * device's headroom, so a program never needs more than 4/3 of its native memory. The caller locks.
 */
#pragma once
#include "core/heap.h"

struct ga_placement {
	uint64_t capacity;  /* what the pool holds plus what it could still get, at the last miss */
	uint64_t need;	    /* what the blocks and pages in use would cost natively */
	uint64_t peak_need; /* its highest value so far */
	uint64_t exposure;  /* the sum over segments of size - least */
	uint64_t keep_bytes; /* big idle segments go back while the pool holds more than this */
};

/* What the driver would spend on a large request or a page. */
GA_INLINE uint64_t ga_native_cost(uint64_t size)
{
	return ga_round_up(size, GA_PAGE_BYTES);
}

/* A hole in `heap`, or an idle segment in it or in `common`, for a large block; or NULL. */
struct ga_block *ga_placement_choose(const struct ga_placement *placement,
				     const struct ga_heap *heap, const struct ga_heap *common,
				     uint64_t size);
/* The size of segment to ask for when nothing was chosen. */
uint64_t ga_placement_segment_bytes(const struct ga_placement *placement, uint64_t size);
/* Accounts for a large block, a whole segment or a page going into use, and out of it. */
void ga_placement_enter(struct ga_placement *placement, struct ga_segment *segment, uint64_t size);
void ga_placement_leave(struct ga_placement *placement, uint64_t size);
/* Accounts for a segment's last block leaving it. */
void ga_placement_vacate(struct ga_placement *placement, struct ga_segment *segment);
