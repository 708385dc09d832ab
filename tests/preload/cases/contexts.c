/* Pools live and die with their contexts. */
#include "memory.h"

#define EACH_DRIVER PLAIN, NO_CONTEXT_IDS, DEFERRED

static CUcontext open_primary(void)
{
	return gpu_open(0);
}

static CUcontext open_own(void)
{
	return gpu_create_context(0);
}

static CUresult end_context(const char *call, CUcontext context)
{
	CUresult (*by_handle)(CUcontext) = need_symbol(call);

	return by_handle(context);
}

static CUresult end_primary(const char *call, CUcontext context)
{
	CUresult (*by_device)(CUdevice) = need_symbol(call);

	(void)context;
	return by_device(0);
}

/* The simulator hands out the same handle and addresses again, as a real driver may. */
static void check_pools_die(CUcontext (*open)(void), CUresult (*end)(const char *, CUcontext),
			    const char *call)
{
	FOR_EACH_SIZE (bytes) {
		CUcontext context = open();
		CUdeviceptr live = allocate_filled(bytes, 1);
		uint8_t *pinned = allocate_pinned(4 * KIB, 0);
		release(allocate_filled(bytes, 1));
		CHECK_OK(cuMemFreeHost(allocate_pinned(4 * KIB, 0)));

		uint64_t frees = sim_present() ? sim_count("cuMemFree_v2") : 0;
		CHECK_OK(end(call, context));
		SHIM_EQ(reserved_bytes(), 0);
		SHIM_EQ(live_blocks(), 0);
		SHIM_EQ(control_stat(CONTROL_PINNED, "reserved_bytes.all.current"), 0);
		if (sim_present())
			CHECK_EQ(sim_count("cuMemFree_v2"), frees);
		SAME(try_round(bytes));

		context = open();
		SAME(cuMemFree(live));
		SAME(cuMemFreeHost(pinned));
		if (sim_present())
			CHECK(gpu_holds(allocate(bytes), bytes, 0));
		check_fresh_blocks(bytes);
		allocate_pinned(4 * KIB, 0)[0] = 1;
		CHECK_OK(end(call, context));
	}
}

CASE(reset_forgets_the_pools, EACH_DRIVER)
{
	check_pools_die(open_primary, end_primary, "cuDevicePrimaryCtxReset_v2");
	check_pools_die(open_primary, end_primary, "cuDevicePrimaryCtxReset");
}

CASE(last_release_forgets_the_pools, EACH_DRIVER)
{
	check_pools_die(open_primary, end_primary, "cuDevicePrimaryCtxRelease_v2");
	check_pools_die(open_primary, end_primary, "cuDevicePrimaryCtxRelease");
}

CASE(destroy_forgets_the_pools, EACH_DRIVER)
{
	check_pools_die(open_own, end_context, "cuCtxDestroy_v2");
	check_pools_die(open_own, end_context, "cuCtxDestroy");
}

CASE(last_detach_forgets_the_pools, EACH_DRIVER)
{
	check_pools_die(open_own, end_context, "cuCtxDetach");
}

/* `second` shares a segment with the first block, so the driver alone could not free it. */
static void check_pool_survives(CUresult (*event)(CUcontext), CUcontext context)
{
	allocate(4 * KIB);
	CUdeviceptr second = allocate_filled(4 * KIB, 2);

	SAME(event(context));
	check_fresh_blocks(4 * KIB);
	CHECK(gpu_holds(second, 4 * KIB, 2));
	release(second);
	SHIM_EQ(statistic("num_device_alloc"), 1);
}

static CUresult retain_and_release(CUcontext context)
{
	CHECK_OK(cuDevicePrimaryCtxRetain(&context, 0));
	return cuDevicePrimaryCtxRelease(0);
}

static CUresult attach_and_detach(CUcontext context)
{
	CUresult (*attach)(CUcontext *, unsigned) = need_symbol("cuCtxAttach");

	CHECK_OK(attach(&context, 0));
	return end_context("cuCtxDetach", context);
}

static CUresult refused_reset(CUcontext context)
{
	sim_fail("cuDevicePrimaryCtxReset_v2", 0, 1, CUDA_ERROR_NOT_PERMITTED);
	return end_primary("cuDevicePrimaryCtxReset_v2", context);
}

static CUresult refused_destroy(CUcontext context)
{
	sim_fail("cuCtxDestroy_v2", 0, 1, CUDA_ERROR_NOT_PERMITTED);
	return cuCtxDestroy(context);
}

static CUresult reset_the_primary(CUcontext context)
{
	CHECK_OK(cuDevicePrimaryCtxRetain(&context, 0));
	return cuDevicePrimaryCtxReset(0);
}

CASE(release_that_is_not_the_last_keeps_the_pool, EACH_DRIVER)
{
	check_pool_survives(retain_and_release, open_primary());
}

CASE(detach_that_is_not_the_last_keeps_the_pool, EACH_DRIVER)
{
	check_pool_survives(attach_and_detach, open_own());
}

CASE(refused_reset_keeps_the_pool, EACH_DRIVER)
{
	check_pool_survives(refused_reset, open_primary());
}

CASE(refused_destroy_keeps_the_pool, EACH_DRIVER)
{
	check_pool_survives(refused_destroy, open_own());
}

CASE(reset_of_the_primary_spares_another_context, EACH_DRIVER)
{
	check_pool_survives(reset_the_primary, open_own());
}

CASE(reset_spares_other_devices, TWO_DEVICES, TWO_DEVICES NO_CONTEXT_IDS)
{
	CUcontext other = gpu_open(1);
	CUdeviceptr kept = allocate_filled(MIB, 1);

	churn(8 * MIB);
	gpu_open(0);
	churn(8 * MIB);
	CHECK_OK(cuDevicePrimaryCtxReset(0));
	CHECK_OK(cuCtxSetCurrent(other));
	churn(8 * MIB);
	CHECK(gpu_holds(kept, MIB, 1));
	SHIM_EQ(control_stat(1, "num_cache_hits"), 1);
	SHIM_EQ(reserved_bytes(), 0);
}

static void check_blocks_follow_the_current_context(CUcontext first, CUcontext second)
{
	FOR_EACH_SIZE (bytes) {
		for (int i = 0; i < 6; i++) {
			CUcontext current = i % 2 ? second : first, owner;

			CHECK_OK(cuCtxSetCurrent(current));
			CUdeviceptr block = allocate(bytes);
			CHECK_OK(
				cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block));
			CHECK_EQ(owner, current);
			release(block);
		}
	}
}

CASE(each_device_has_its_own_pool, TWO_DEVICES, TWO_DEVICES NO_CONTEXT_IDS)
{
	check_blocks_follow_the_current_context(gpu_open(0), gpu_open(1));
	for (int device = 0; device < 2; device++) {
		SHIM_EQ(control_stat(device, "allocation.all.allocated"), 12);
		SHIM_GE(control_stat(device, "num_cache_hits"), 8);
	}
}

CASE(two_contexts_on_one_device_share_no_block, EACH_DRIVER)
{
	CUcontext primary = open_primary();

	check_blocks_follow_the_current_context(primary, open_own());
	SHIM_EQ(statistic("allocation.all.allocated"), 24);
}

/* Frees the owner's block with `other` current, while the owner still has a write queued. */
static void check_free_from(CUcontext owner, CUcontext other)
{
	CHECK_OK(cuCtxSetCurrent(owner));
	CUstream writer = gpu_stream(), reader = gpu_stream();

	FOR_EACH_SIZE (bytes) {
		CUdeviceptr block = allocate(bytes);
		CUcontext after;

		CHECK_OK(gpu_slow_fill(block, 4 * KIB, 1, writer));
		CHECK_OK(cuCtxSetCurrent(other));
		SAME(cuMemFree(block));
		CHECK_OK(cuCtxGetCurrent(&after));
		CHECK_EQ(after, other);

		CHECK_OK(cuCtxSetCurrent(owner));
		block = allocate(bytes);
		CHECK_OK(gpu_fill(block, 4 * KIB, 2, reader));
		synchronize();
		CHECK(gpu_holds(block, 4 * KIB, 2));
	}
}

CASE(free_with_no_context_current_waits_for_the_owner, EACH_DRIVER)
{
	check_free_from(open_primary(), NULL);
}

CASE(free_with_another_context_current_waits_for_the_owner, EACH_DRIVER)
{
	CUcontext owner = open_primary();

	check_free_from(owner, open_own());
}

CASE(free_with_another_device_current_waits_for_the_owner, TWO_DEVICES, TWO_DEVICES DEFERRED)
{
	check_free_from(gpu_open(0), gpu_open(1));
}

CASE(free_does_not_wait_for_an_unrelated_device, TWO_DEVICES)
{
	sim_require();
	gpu_open(1);
	churn(MIB);
	struct gate gate = gate_closed();
	gpu_open(0);
	FOR_EACH_SIZE (bytes)
		churn(bytes);
	gate_open(gate);
}

static void enable_access(CUcontext from, CUcontext to)
{
	CHECK_OK(cuCtxSetCurrent(from));
	if (cuCtxEnablePeerAccess(to, 0))
		test_skip("the devices cannot reach each other");
}

static void check_peer_write_is_harmless(CUcontext owner, CUcontext peer, size_t bytes)
{
	CHECK_OK(cuCtxSetCurrent(owner));
	CUdeviceptr block = allocate(bytes);
	CHECK_OK(cuCtxSetCurrent(peer));
	CHECK_OK(gpu_slow_fill(block, 4 * KIB, 1, gpu_stream()));
	CHECK_OK(cuCtxSetCurrent(owner));
	release(block);

	/* Enough frees for the owner's own fence to be recorded, and to pass. */
	for (int i = 0; i < 80; i++)
		churn(512);
	synchronize();
	CUdeviceptr later[8];
	for (size_t i = 0; i < COUNT_OF(later); i++)
		gpu_set(later[i] = allocate(bytes), 4 * KIB, 2);
	CHECK_OK(cuCtxSetCurrent(peer));
	synchronize();
	CHECK_OK(cuCtxSetCurrent(owner));
	for (size_t i = 0; i < COUNT_OF(later); i++)
		CHECK(gpu_holds(later[i], 4 * KIB, 2));
}

CASE(peers_queued_write_never_reaches_the_next_owner, TWO_DEVICES, TWO_DEVICES NO_CONTEXT_IDS,
     TWO_DEVICES DEFERRED NEVER_DONE, TWO_DEVICES DEFERRED NO_FENCES)
{
	CUcontext owner = gpu_open(0), peer = gpu_open(1);

	enable_access(peer, owner);
	FOR_EACH_SIZE (bytes)
		check_peer_write_is_harmless(owner, peer, bytes);
}

CASE(peer_access_enabled_late_covers_cached_blocks, TWO_DEVICES, TWO_DEVICES DEFERRED NEVER_DONE)
{
	CUcontext peer = gpu_open(1), owner = gpu_open(0);

	FOR_EACH_SIZE (bytes)
		churn(bytes);
	enable_access(peer, owner);
	FOR_EACH_SIZE (bytes)
		check_peer_write_is_harmless(owner, peer, bytes);
}

CASE(former_peer_is_no_longer_waited_for, TWO_DEVICES)
{
	sim_require();
	CUcontext owner = gpu_open(0), peer = gpu_open(1);

	enable_access(peer, owner);
	CHECK_OK(cuCtxDisablePeerAccess(owner));
	struct gate gate = gate_closed();
	CHECK_OK(cuCtxSetCurrent(owner));
	churn(MIB);
	gate_open(gate);
}

CASE(peer_that_faulted_or_was_reset_does_not_fail_a_free, TWO_DEVICES, TWO_DEVICES NO_CONTEXT_IDS)
{
	sim_require();
	CUcontext owner = gpu_open(0), peer = gpu_open(1);

	enable_access(peer, owner);
	CHECK_OK(gpu_fault(NULL));
	CHECK_OK(cuCtxSetCurrent(owner));
	SAME(try_round(MIB));
	CHECK_OK(cuDevicePrimaryCtxReset(1));
	SAME(try_round(MIB));
	check_fresh_blocks(MIB);
}

static uint64_t reset_device(uint64_t device)
{
	return cuDevicePrimaryCtxReset((CUdevice)device);
}

/* Stops a thread inside `call`, and resets the device meanwhile if the shim lets that happen. */
static void reset_during(const char *call, uint64_t (*run)(uint64_t), uint64_t arg)
{
	sim_hold(call);
	struct task *held = task_start(run, arg);
	WAIT_UNTIL(sim_count("held"));
	struct task *reset = task_start(reset_device, 0);
	for (int i = 0; i < 100 && !reset->done; i++)
		test_sleep_ms(1);
	if (reset->done)
		gpu_open(0);
	sim_release(call);
	task_join(held);
	CHECK_OK(task_join(reset));
	gpu_open(0);
}

CASE(block_whose_free_overlaps_a_reset_is_not_cached, PLAIN, NO_CONTEXT_IDS)
{
	gpu_open(0);
	FOR_EACH_SIZE (bytes) {
		reset_during(shimmed ? "cuCtxSynchronize" : "cuMemFree_v2", try_free,
			     allocate(bytes));
		SHIM_EQ(reserved_bytes(), 0);
		check_fresh_blocks(bytes);
	}
}

CASE(allocation_that_overlaps_a_reset_leaves_the_pool_sound, PLAIN, NO_CONTEXT_IDS)
{
	gpu_open(0);
	FOR_EACH_SIZE (bytes) {
		churn(512);
		reset_during("cuMemAlloc_v2", try_round, 100 * MIB);
		check_fresh_blocks(bytes);
	}
}

CASE(housekeeping_never_frees_into_a_new_context, "GPUALLOC_IDLE_TIMEOUT=1ms",
     "GPUALLOC_IDLE_TIMEOUT=1ms" NO_CONTEXT_IDS)
{
	sim_require();
	for (unsigned round = 0; round < 60; round++) {
		gpu_open(0);
		CUdeviceptr kept = allocate(40 * MIB);
		gpu_set(kept, 4 * KIB, 1);
		churn(40 * MIB);
		test_sleep_ms(round % 12);
		CHECK(gpu_holds(kept, 4 * KIB, 1));
		release(kept);
		test_sleep_ms(round % 5);
		CHECK_OK(cuDevicePrimaryCtxReset(0));
	}
}

static CUgreenCtx enter_green_context(void)
{
	CUdevResourceDesc description;
	CUdevResource resource, part;
	CUgreenCtx green;
	CUcontext context;
	unsigned groups = 1;

	need_symbol("cuGreenCtxCreate");
	CHECK_OK(cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
	CHECK_OK(cuDevSmResourceSplitByCount(&part, &groups, &resource, NULL, 0, 8));
	CHECK_OK(cuDevResourceGenerateDesc(&description, &part, 1));
	CHECK_OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
	CHECK_OK(cuCtxFromGreenCtx(&context, green));
	CHECK_OK(cuCtxSetCurrent(context));
	return green;
}

CASE(green_contexts_queued_write_never_reaches_the_next_owner, PLAIN, DEFERRED)
{
	CUcontext primary = open_primary();
	CUstream outside = gpu_stream();

	enter_green_context();
	CUstream inside = gpu_stream();
	FOR_EACH_SIZE (bytes)
		check_late_write_is_harmless(bytes, inside, gpu_stream());

	CUcontext green;
	CHECK_OK(cuCtxGetCurrent(&green));
	CHECK_OK(cuCtxSetCurrent(primary));
	CUdeviceptr block = allocate(MIB);
	CHECK_OK(cuCtxSetCurrent(green));
	CHECK_OK(gpu_slow_fill(block, MIB, 1, inside));
	CHECK_OK(cuCtxSetCurrent(primary));
	release(block);
	CHECK_OK(gpu_fill(block = allocate(MIB), MIB, 2, outside));
	synchronize();
	CHECK(gpu_holds(block, MIB, 2));
}

CASE(free_in_a_green_context_waits_for_the_whole_primary, PLAIN, DEFERRED)
{
	CUcontext primary = open_primary(), green;

	enter_green_context();
	CHECK_OK(cuCtxGetCurrent(&green));
	check_free_from(primary, green);
}

CASE(memory_allocated_in_a_green_context_outlives_it_as_natively, PLAIN)
{
	CUcontext primary = open_primary();
	CUgreenCtx green = enter_green_context();
	CUdeviceptr block = allocate_filled(MIB, 1);

	CHECK_OK(cuCtxSetCurrent(primary));
	CHECK_OK(cuGreenCtxDestroy(green));
	check_fresh_blocks(MIB);
	SAME(cuMemFree(block));
	SHIM_EQ(live_blocks(), 0);
}

CASE(destroying_a_green_context_can_be_the_last_release, PLAIN)
{
	open_primary();
	release(allocate_filled(MIB, 1));
	CUgreenCtx green = enter_green_context();

	CHECK_OK(cuDevicePrimaryCtxRelease(0));
	SHIM_EQ(reserved_bytes(), 2 * MIB);
	CHECK_OK(cuCtxSetCurrent(NULL));
	CHECK_OK(cuGreenCtxDestroy(green));
	SHIM_EQ(reserved_bytes(), 0);
	open_primary();
	check_fresh_blocks(MIB);
}
