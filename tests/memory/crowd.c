/* crowd: 4 threads allocate and free 5,000 blocks each, while children fork and exit. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "gpu.h"

static void *work(void *context)
{
	CHECK_OK(cuCtxSetCurrent(context));
	for (size_t i = 0; i < 5000; i++) {
		CUdeviceptr block;

		CHECK_OK(cuMemAlloc(&block, i % 3 ? 2 * MIB : 512));
		CHECK_OK(cuMemFree(block));
	}
	return NULL;
}

int main(void)
{
	CUcontext context = gpu_open(0);
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT_OF(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, work, context));
	for (size_t i = 0; i < COUNT_OF(threads); i++) {
		CHECK_OK(pthread_join(threads[i], NULL));

		const pid_t child = fork();
		int status;

		if (child == 0)
			exit(0);
		CHECK_EQ(waitpid(child, &status, 0), child);
		CHECK_OK(status);
	}
	return 0;
}
