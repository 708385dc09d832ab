/* commands.c: an operator who keeps flushing, looking and changing settings. */
#include <pthread.h>
#include <stdatomic.h>

#include "control.h"
#include "program.h"

#define PAUSE_MS 4

static const char *const requests[] = {
	"empty-cache", "stats", "stats", "snapshot", "sites", "reset-peak", "reset-totals",
};

/* Each is undone after a moment, so that most of the run still hits the cache. */
static const char *const changes[][2] = {
	{"cache off", "cache on"},
	{"set split=off", "set split=on"},
	{"set pinned=off", "set pinned=on"},
	{"set fill=junk", "set fill=none"},
	{"set max_cached=4M max_cached_pinned=0", "set max_cached=none max_cached_pinned=1G"},
	{"set idle_timeout=1ms", "set idle_timeout=10s"},
	{"set history=100", "set history=0"},
	/* Last, because a program that uses barriers may not have it. */
	{"set free=deferred", "set free=sync"},
};

static pthread_t thread;
static _Atomic bool running;

static void *send_commands(void *unused)
{
	uint64_t random = options.seed;

	(void)unused;
	while (running) {
		if (options.commands > 1 && random_below(&random, 2)) {
			size_t change = random_below(&random, COUNT_OF(changes) - options.barriers);
			control_command(changes[change][0]);
			test_sleep_ms(PAUSE_MS);
			control_command(changes[change][1]);
		} else {
			control_command(requests[random_below(&random, COUNT_OF(requests))]);
		}
		test_sleep_ms(PAUSE_MS);
	}
	return NULL;
}

void commands_start(void)
{
	running = options.commands && under_shim();
	if (running)
		CHECK_OK(pthread_create(&thread, NULL, send_commands, NULL));
}

void commands_stop(void)
{
	if (atomic_exchange(&running, false))
		CHECK_OK(pthread_join(thread, NULL));
}
