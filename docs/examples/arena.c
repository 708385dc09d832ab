/* Lays two tensors out in one device allocation, and shows the message for a third. */
#include <gpualloc.h>
#include <stdio.h>

#include "check.h"

int main(void)
{
	gpualloc_arena *arena;
	void *tensor;
	size_t offset;
	GPUALLOC(gpualloc_arena_create(&arena, "step", 0, 65536));

	GPUALLOC(gpualloc_arena_alloc(arena, 1000, 256, "input", &tensor, NULL));
	GPUALLOC(gpualloc_arena_alloc(arena, 50000, 256, "hidden", &tensor, &offset));
	printf("hidden is at %zu; %zu bytes are used\n", offset, gpualloc_arena_used(arena));

	if (gpualloc_arena_alloc(arena, 20000, 256, "logits", &tensor, NULL))
		puts(gpualloc_last_error());

	gpualloc_arena_reset(arena);
	GPUALLOC(gpualloc_arena_destroy(arena));
	return 0;
}
