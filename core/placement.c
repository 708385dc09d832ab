#include "core/placement.h"

enum {
	HOLES_TRIED = 8
};

#define PADDED_BYTES (64 * GA_MIB)

static uint64_t peak_with(const struct ga_placement *placement, uint64_t cost)
{
	return ga_max(placement->peak_need, placement->need + cost);
}

/* The exposure that a block of this cost may still add. */
static uint64_t allowance(const struct ga_placement *placement, uint64_t cost)
{
	return ga_excess(ga_excess(placement->capacity, peak_with(placement, cost)) / 4,
			 placement->exposure);
}

/* The reserve is exempt: its owner asked for it to be held. */
static uint64_t added_exposure(const struct ga_segment *segment, uint64_t cost)
{
	return segment->kept ? 0 : ga_excess(segment->least, cost);
}

static struct ga_block *fit_idle(const struct ga_heap *heap, uint64_t size, uint64_t allowed)
{
	struct ga_block *idle = ga_sizes_fit(heap->idle, size);

	if (!idle || added_exposure(idle->segment, ga_native_cost(size)) <= allowed)
		return idle;

	const struct ga_segment *kept = ga_shelf_first(heap, GA_SHELF_KEPT);
	return kept && kept->size >= size ? kept->first : NULL;
}

static struct ga_block *fit_hole(const struct ga_heap *heap, uint64_t size, uint64_t allowed)
{
	struct ga_block *hole = ga_sizes_fit(heap->holes, size);

	for (int tried = 0; hole && tried < HOLES_TRIED; tried++) {
		if (added_exposure(hole->segment, ga_native_cost(size)) <= allowed)
			return hole;
		hole = ga_block_of(ga_tree_next(&hole->node));
	}
	return NULL;
}

static struct ga_block *smaller(struct ga_block *preferred, struct ga_block *other)
{
	return !preferred || (other && other->size < preferred->size) ? other : preferred;
}

struct ga_block *ga_placement_choose(const struct ga_placement *placement,
				     const struct ga_heap *heap, const struct ga_heap *common,
				     uint64_t size)
{
	const uint64_t allowed = allowance(placement, ga_native_cost(size));
	struct ga_block *best =
		smaller(fit_hole(heap, size, allowed), fit_idle(heap, size, allowed));

	return heap == common ? best : smaller(best, fit_idle(common, size, allowed));
}

uint64_t ga_placement_segment_bytes(const struct ga_placement *placement, uint64_t size)
{
	const uint64_t cost = ga_native_cost(size);
	const uint64_t least = size < PADDED_BYTES / 2 ? PADDED_BYTES : cost;
	const uint64_t padded = ga_max(least, peak_with(placement, cost) / 32 / cost * cost);

	return padded - cost <= allowance(placement, cost) ? padded : cost;
}

void ga_placement_enter(struct ga_placement *placement, struct ga_segment *segment, uint64_t size)
{
	const uint64_t cost = ga_native_cost(size);
	const uint64_t added = added_exposure(segment, cost);

	placement->exposure += added;
	segment->least -= added;
	placement->need += cost;
	if (GA_LIKELY(placement->need <= placement->peak_need))
		return;

	/* One padded segment always stays, or a small program would lose it at every free. */
	placement->peak_need = placement->need;
	placement->keep_bytes = placement->need + ga_max(placement->need / 20 * 7, PADDED_BYTES);
}

void ga_placement_leave(struct ga_placement *placement, uint64_t size)
{
	placement->need -= ga_native_cost(size);
}

void ga_placement_vacate(struct ga_placement *placement, struct ga_segment *segment)
{
	placement->exposure -= segment->size - segment->least;
	segment->least = segment->size;
}
