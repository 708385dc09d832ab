/* Gives up a buffer that the program can do without when memory runs out. */
#include <gpualloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

static void drop_buffer(void *arg, int device, size_t bytes)
{
	void **buffer = arg;
	struct gpualloc_block block;
	if (gpualloc_block_info(*buffer, &block, sizeof(block)))
		return;
	printf("device %d needs %zu MiB: dropping the %s\n", device, bytes >> 20, block.tag);
	GPUALLOC(gpualloc_free(*buffer));
	*buffer = NULL;
}

int main(void)
{
	static void *thumbnails;
	void *frame;
	char *reply;
	uint64_t allocated;
	GPUALLOC(gpualloc_command("set max_reserved=64M", &reply));
	free(reply);
	GPUALLOC(gpualloc_set_oom_observer(drop_buffer, &thumbnails));

	GPUALLOC(gpualloc_set_tag("thumbnails"));
	GPUALLOC(gpualloc_alloc(&thumbnails, 40 << 20, 0, NULL));
	GPUALLOC(gpualloc_set_tag(NULL));
	GPUALLOC(gpualloc_alloc(&frame, 48 << 20, 0, NULL));

	GPUALLOC(gpualloc_stat(0, "allocated_bytes.all.current", &allocated));
	printf("%u MiB allocated\n", (unsigned)(allocated >> 20));
	GPUALLOC(gpualloc_free(frame));
	return 0;
}
