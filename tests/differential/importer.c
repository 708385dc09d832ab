/* importer.c: IPC as MPI libraries do it, with any pointer, its range's base and an offset. */
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "program.h"

/* The importer checks the block's first and last byte, and sets the first. */
struct request {
	CUipcMemHandle handle;
	size_t offset, bytes;
	int device;
	uint8_t value;
};

struct reply {
	CUresult result;
	uint8_t first, last;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int channel;
static pid_t child;

static CUresult visit(const struct request *request, struct reply *reply)
{
	CUdeviceptr base;
	CUresult result =
		cuIpcOpenMemHandle(&base, request->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

	if (result)
		return result;
	CUdeviceptr block = base + request->offset;
	result = cuMemcpyDtoH(&reply->first, block, 1);
	if (!result)
		result = cuMemcpyDtoH(&reply->last, block + request->bytes - 1, 1);
	if (!result)
		gpu_set(block, 1, request->value);
	return result ? result : cuIpcCloseMemHandle(base);
}

int importer_main(void)
{
	CUcontext contexts[MAX_DEVICES] = {0};
	struct request request;

	while (recv(STDIN_FILENO, &request, sizeof(request), 0) == sizeof(request)) {
		struct reply reply = {0};
		if (!contexts[request.device])
			contexts[request.device] = gpu_open(request.device);
		CHECK_OK(cuCtxSetCurrent(contexts[request.device]));
		reply.result = visit(&request, &reply);
		CHECK_EQ(send(STDIN_FILENO, &reply, sizeof(reply), 0), sizeof(reply));
	}
	return 0;
}

void importer_start(char *program)
{
	char *arguments[] = {program, "importer", NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];

	CHECK_OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	CHECK_OK(posix_spawn_file_actions_init(&actions));
	CHECK_OK(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
	CHECK_OK(posix_spawn(&child, program, &actions, NULL, arguments, environ));
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	channel = ends[0];
}

void importer_stop(void)
{
	int status;

	close(channel);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_OK(status);
}

static struct reply ask(const struct request *request)
{
	struct reply reply;

	pthread_mutex_lock(&lock);
	CHECK_EQ(send(channel, request, sizeof(*request), MSG_NOSIGNAL), sizeof(*request));
	CHECK_EQ(recv(channel, &reply, sizeof(reply), 0), sizeof(reply));
	pthread_mutex_unlock(&lock);
	return reply;
}

void share_a_block(struct worker *worker)
{
	struct block *block = pick_live(worker);
	CUdeviceptr base;
	uint8_t first;

	if (!block || (block->kind != BLOCK_DEVICE && block->kind != BLOCK_API))
		return;
	struct request request = {
		.bytes = block->bytes, .device = worker->device, .value = (uint8_t)~block->value};
	CUdeviceptr inside = block->address + PICK(worker, block->bytes);
	CUstream stream = block_move(worker, block, block->stream);
	MUST(worker, cuStreamSynchronize(stream));
	MUST(worker, cuMemGetAddressRange(&base, &(size_t){0}, inside));
	MUST(worker, cuIpcGetMemHandle(&request.handle, ONE_IN(worker, 2) ? base : inside));
	request.offset = block->address - base;

	struct reply reply = ask(&request);
	expect(worker, "the importer", reply.result, CUDA_SUCCESS);
	MUST(worker, cuMemcpyDtoHAsync(&first, block->address, 1, stream));
	MUST(worker, cuStreamSynchronize(stream));
	if (reply.first != block->value || reply.last != block->value || first != request.value)
		diverge(worker,
			"wrong data: the importer read %d and %d for %d, and its %d arrived as %d",
			reply.first, reply.last, block->value, request.value, first);
	queue_fill(worker, block, block->value);
}
