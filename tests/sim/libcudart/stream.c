/* stream.c: streams, events, capture and graphs, on the driver's types. */
#include "runtime.h"

IN_CONTEXT cudaError_t rt_cudaStreamCreateWithPriority(CUstream *out, unsigned flags, int priority)
{
	return DRIVER(cuStreamCreateWithPriority, out, flags, priority);
}

IN_CONTEXT cudaError_t rt_cudaStreamCreateWithFlags(CUstream *out, unsigned flags)
{
	return DRIVER(cuStreamCreateWithPriority, out, flags, 0);
}

IN_CONTEXT cudaError_t rt_cudaStreamCreate(CUstream *out)
{
	return DRIVER(cuStreamCreateWithPriority, out, 0, 0);
}

IN_CONTEXT cudaError_t rt_cudaStreamDestroy(CUstream stream)
{
	return DRIVER(cuStreamDestroy, stream);
}

IN_CONTEXT cudaError_t rt_cudaStreamSynchronize(CUstream stream)
{
	return DRIVER(cuStreamSynchronize, stream);
}

IN_CONTEXT cudaError_t rt_cudaStreamQuery(CUstream stream)
{
	return DRIVER(cuStreamQuery, stream);
}

IN_CONTEXT cudaError_t rt_cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
	return DRIVER(cuStreamWaitEvent, stream, event, flags);
}

IN_CONTEXT cudaError_t rt_cudaStreamGetFlags(CUstream stream, unsigned *out)
{
	return DRIVER(cuStreamGetFlags, stream, out);
}

IN_CONTEXT cudaError_t rt_cudaStreamGetPriority(CUstream stream, int *out)
{
	return DRIVER(cuStreamGetPriority, stream, out);
}

IN_CONTEXT cudaError_t rt_cudaLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
	return DRIVER(cuLaunchHostFunc, stream, function, argument);
}

IN_CONTEXT cudaError_t rt_cudaStreamAddCallback(CUstream stream, CUstreamCallback callback,
						void *argument, unsigned flags)
{
	return DRIVER(cuStreamAddCallback, stream, callback, argument, flags);
}

IN_CONTEXT cudaError_t rt_cudaEventCreateWithFlags(CUevent *out, unsigned flags)
{
	return DRIVER(cuEventCreate, out, flags);
}

IN_CONTEXT cudaError_t rt_cudaEventCreate(CUevent *out)
{
	return DRIVER(cuEventCreate, out, 0);
}

IN_CONTEXT cudaError_t rt_cudaEventDestroy(CUevent event)
{
	return DRIVER(cuEventDestroy, event);
}

IN_CONTEXT cudaError_t rt_cudaEventRecord(CUevent event, CUstream stream)
{
	return DRIVER(cuEventRecord, event, stream);
}

IN_CONTEXT cudaError_t rt_cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
	return DRIVER(cuEventRecordWithFlags, event, stream, flags);
}

IN_CONTEXT cudaError_t rt_cudaEventQuery(CUevent event)
{
	return DRIVER(cuEventQuery, event);
}

IN_CONTEXT cudaError_t rt_cudaEventSynchronize(CUevent event)
{
	return DRIVER(cuEventSynchronize, event);
}

IN_CONTEXT cudaError_t rt_cudaEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	return DRIVER(cuEventElapsedTime, milliseconds, start, end);
}

IN_CONTEXT cudaError_t rt_cudaStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	return DRIVER(cuStreamBeginCapture, stream, mode);
}

IN_CONTEXT cudaError_t rt_cudaStreamEndCapture(CUstream stream, CUgraph *out)
{
	return DRIVER(cuStreamEndCapture, stream, out);
}

IN_CONTEXT cudaError_t rt_cudaStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	return DRIVER(cuStreamIsCapturing, stream, status);
}

IN_CONTEXT cudaError_t rt_cudaStreamGetCaptureInfo_v2(CUstream stream,
						      CUstreamCaptureStatus *status, cuuint64_t *id,
						      CUgraph *graph, const CUgraphNode **nodes,
						      size_t *count)
{
	return DRIVER(get_capture_info, stream, status, id, graph, nodes, count);
}

IN_CONTEXT cudaError_t rt_cudaStreamGetCaptureInfo_v3(CUstream stream,
						      CUstreamCaptureStatus *status, cuuint64_t *id,
						      CUgraph *graph, const CUgraphNode **nodes,
						      const CUgraphEdgeData **edges, size_t *count)
{
	if (edges)
		*edges = NULL;
	return DRIVER(get_capture_info, stream, status, id, graph, nodes, count);
}

/* Before runtime 13 it has three parameters. */
IN_CONTEXT cudaError_t rt_cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status,
						   cuuint64_t *id, CUgraph *graph,
						   const CUgraphNode **nodes,
						   const CUgraphEdgeData **edges, size_t *count)
{
	if (rt_version < 13000)
		return DRIVER(get_capture_info, stream, status, id, NULL, NULL, NULL);
	return rt_cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count);
}

AFTER_INIT cudaError_t rt_cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	return DRIVER(cuThreadExchangeStreamCaptureMode, mode);
}

IN_CONTEXT cudaError_t rt_cudaGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
	return DRIVER(cuGraphGetNodes, graph, nodes, count);
}

IN_CONTEXT cudaError_t rt_cudaGraphDestroy(CUgraph graph)
{
	return DRIVER(cuGraphDestroy, graph);
}

IN_CONTEXT cudaError_t rt_cudaGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph,
							unsigned long long flags)
{
	return DRIVER(cuGraphInstantiateWithFlags, out, graph, flags);
}

/* In runtime 11 the third parameter is a place for an error. */
IN_CONTEXT cudaError_t rt_cudaGraphInstantiate(CUgraphExec *out, CUgraph graph,
					       unsigned long long flags)
{
	return DRIVER(cuGraphInstantiateWithFlags, out, graph, rt_version < 12000 ? 0 : flags);
}

/* Runtime 11 takes a node and an outcome; later ones take a structure that holds both. */
IN_CONTEXT cudaError_t rt_cudaGraphExecUpdate(CUgraphExec executable, CUgraph graph, void *third,
					      CUgraphExecUpdateResult *outcome)
{
	CUgraphExecUpdateResultInfo *info = third;

	if (rt_version < 12000)
		return DRIVER(update_executable, executable, graph, third, outcome);
	if (!info)
		return cudaErrorInvalidValue;
	*info = (CUgraphExecUpdateResultInfo){0};
	return DRIVER(update_executable, executable, graph, &info->errorNode, &info->result);
}

IN_CONTEXT cudaError_t rt_cudaGraphUpload(CUgraphExec executable, CUstream stream)
{
	return DRIVER(cuGraphUpload, executable, stream);
}

IN_CONTEXT cudaError_t rt_cudaGraphLaunch(CUgraphExec executable, CUstream stream)
{
	return DRIVER(cuGraphLaunch, executable, stream);
}

IN_CONTEXT cudaError_t rt_cudaGraphExecDestroy(CUgraphExec executable)
{
	return DRIVER(cuGraphExecDestroy, executable);
}
