#include "harness.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <fstream>
#include <pthread.h>
#include <random>
#include <sched.h>
#include <thread>
#include <unistd.h>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_START_INSTRUMENTATION fail("valgrind's headers were missing at build time")
#define CALLGRIND_STOP_INSTRUMENTATION
#define CALLGRIND_TOGGLE_COLLECT
#endif

void fail(const std::string &message)
{
	fprintf(stderr, "%s\n", message.c_str());
	_exit(1);
}

Options parse_options(int argc, char **argv)
{
	if (argc != 9)
		fail("usage: ALLOCATOR count|time|threads LIVE BYTES WARM PAIRS BATCHES THREADS");

	const auto number = [argv](int i) { return strtoul(argv[i], nullptr, 10); };

	return {argv[1], argv[2], number(3), number(4), number(5), number(6), number(7), number(8)};
}

namespace
{

const double smallest_random_bytes = 256;

uint64_t driver_allocations()
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	void *counter = driver ? dlsym(driver, "null_driver_allocations") : nullptr;

	if (!counter)
		fail("the do-nothing libcuda.so.1 is not first on the library path");
	return reinterpret_cast<uint64_t (*)()>(counter)();
}

double resident_bytes()
{
	double mapped = 0, resident = 0, file_backed = 0;

	std::ifstream("/proc/self/statm") >> mapped >> resident >> file_backed;
	return (resident - file_backed) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

/* The blocks and steps of a workload, drawn beforehand and the same for every allocator. */
class Workload
{
      public:
	Workload(const Options &options, const Loops &loops)
	    : options(options), loops(loops), blocks(options.live)
	{
		if (blocks.empty())
			return;

		std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): runs must repeat.
		const double range = static_cast<double>(options.bytes) / smallest_random_bytes;
		const auto draw_bytes = [&] {
			const double unit = std::ldexp(static_cast<double>(random() >> 11), -53);

			return static_cast<uint32_t>(smallest_random_bytes * std::pow(range, unit));
		};

		for (Block &block : blocks)
			block.bytes = draw_bytes();
		steps.resize(options.warm_pairs + options.batch_pairs * options.batches);
		for (Step &step : steps)
			step = {static_cast<uint32_t>(random() % blocks.size()), draw_bytes()};
	}

	/* Returns the growth of the process's resident memory. */
	double warm_up()
	{
		loops.repeat(options.live ? 512 : options.bytes, 1);

		const double before = resident_bytes();

		loops.fill(blocks);
		run(options.warm_pairs);
		return resident_bytes() - before;
	}

	void run(size_t pairs)
	{
		if (blocks.empty()) {
			loops.repeat(options.bytes, pairs);
			return;
		}
		loops.replace(blocks.data(), &steps[done], pairs);
		done += pairs;
	}

	double time_batch_ns()
	{
		const auto start = std::chrono::steady_clock::now();

		run(options.batch_pairs);

		const std::chrono::duration<double, std::nano> spent =
			std::chrono::steady_clock::now() - start;

		return spent.count() / static_cast<double>(options.batch_pairs);
	}

	void check_no_overlap()
	{
		std::sort(blocks.begin(), blocks.end(),
			  [](const Block &a, const Block &b) { return a.pointer < b.pointer; });

		uintptr_t end = 1;

		for (const Block &block : blocks) {
			if (reinterpret_cast<uintptr_t>(block.pointer) < end)
				fail("a live block is null or overlaps another");
			end = reinterpret_cast<uintptr_t>(block.pointer) + block.bytes;
		}
	}

      private:
	const Options &options;
	const Loops &loops;
	std::vector<Block> blocks;
	std::vector<Step> steps;
	size_t done = 0;
};

/* Collection is per thread, so the library's own threads are not counted. */
void count_instructions(const Options &options, Workload &workload)
{
	CALLGRIND_START_INSTRUMENTATION;
	CALLGRIND_TOGGLE_COLLECT;
	workload.run(options.batch_pairs * options.batches);
	CALLGRIND_TOGGLE_COLLECT;
	CALLGRIND_STOP_INSTRUMENTATION;
}

double best_time_ns(const Options &options, Workload &workload)
{
	double best = INFINITY;

	for (size_t i = 0; i < options.batches; i++)
		best = std::min(best, workload.time_batch_ns());
	return best;
}

void pin_to_nth_cpu(size_t n)
{
	cpu_set_t allowed, chosen;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &chosen);
	}
	if (sched_setaffinity(0, sizeof(chosen), &chosen) != 0)
		fail("there are fewer CPUs than threads");
}

/* The median, since the best batch would be one in which the other threads were not running. */
double median_time_in_threads_ns(const Options &options, Workload &workload)
{
	std::vector<double> times(options.threads * options.batches);
	std::vector<std::thread> threads(options.threads);
	pthread_barrier_t start;

	if (options.live)
		fail("only the workloads that repeat one size run in threads");
	pthread_barrier_init(&start, nullptr, options.threads);
	for (size_t id = 0; id < options.threads; id++) {
		threads[id] = std::thread([&, id] {
			pin_to_nth_cpu(id);
			workload.run(options.warm_pairs);
			for (size_t i = 0; i < options.batches; i++) {
				pthread_barrier_wait(&start);
				times[id * options.batches + i] = workload.time_batch_ns();
			}
		});
	}
	for (std::thread &thread : threads)
		thread.join();
	std::sort(times.begin(), times.end());
	return times[times.size() / 2];
}

} // namespace

int run_workload(const Options &options, const Loops &loops)
{
	/* A second thread keeps glibc from taking its single-threaded short cuts. */
	std::thread([] { pause(); }).detach();

	Workload workload(options, loops);
	const double host_bytes = workload.warm_up();
	const uint64_t allocations_before = driver_allocations();
	double ns = 0;

	if (options.mode == "count")
		count_instructions(options, workload);
	else if (options.mode == "time")
		ns = best_time_ns(options, workload);
	else if (options.mode == "threads")
		ns = median_time_in_threads_ns(options, workload);
	else
		fail("unknown mode " + options.mode);

	workload.check_no_overlap();
	printf("{\"ns\": %.2f, \"host_bytes\": %.0f, \"driver_allocations\": %llu}\n", ns,
	       host_bytes,
	       static_cast<unsigned long long>(driver_allocations() - allocations_before));
	return 0;
}
