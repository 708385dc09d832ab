/*
 * probe.h: questions about CUDA that its documentation leaves open. A probe asserts no answer. It
 * prints "question: answer" lines, so that a GPU's can be laid beside the simulator's.
 */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#include "check.h"
#include "gpu.h"

#define PROBES(X)                     \
	X(device)                     \
	X(resolver)                   \
	X(bad_requests)               \
	X(layout)                     \
	X(free_waits)                 \
	X(free_waits_across_contexts) \
	X(free_after_fault)           \
	X(alloc_after_fault)          \
	X(full_device)                \
	X(capture_alloc)              \
	X(capture_free)               \
	X(capture_event_query)        \
	X(capture_synchronize)        \
	X(capture_queries)            \
	X(fence_coverage)             \
	X(barrier_reuse)              \
	X(barrier_stall)              \
	X(call_costs)                 \
	X(primary_context_identity)   \
	X(green_context)              \
	X(ipc_interior_pointer)       \
	X(ipc_small_allocation)       \
	X(ipc_of_virtual_memory)

#define AS_PROBE_PROTOTYPE(name) void probe_##name(void);
PROBES(AS_PROBE_PROTOTYPE)

void answer_flag(const char *question, bool yes);
void answer_result(const char *question, CUresult result);
/* The line starts with "time", which keeps it out of the comparison. */
void answer_time(const char *question, double microseconds);
double now_us(void);

/* Opens device 0 and loads the kernels, so that no later launch has to. */
CUcontext open_device(void);
CUdeviceptr allocate(size_t bytes);
CUevent create_event(void);
/* An entry point that an older driver or header lacks. Skips the probe without it. */
void *need_symbol(const char *name);

/* Queues work that lasts far longer than any call that does not wait for it. */
void keep_busy(CUstream stream, uint32_t *flag);
/* The same, on a new non-blocking stream. The work's last act is to raise the returned flag. */
uint32_t *start_slow_work(void);
bool is_raised(const uint32_t *flag);

/* Maps new memory of the virtual memory interface, with no access yet. Returns 0 on failure. */
CUdeviceptr map_virtual_memory(size_t *bytes);
CUresult grant_access(CUdeviceptr address, size_t bytes);
