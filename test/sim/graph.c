/* Graphs, as lists of captured work. An executable graph and each of its launches are only further
 * references to the graph, which is not changed after its capture. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct node {
    struct node *next;
    sim_work_t *work;
    void *data;
} node_t;

struct CUuserObject_st {
    CUuserObject next; /* in the one graph that may hold it */
    CUhostFn destroy;
    void *argument;
};

struct CUgraph_st {
    unsigned long number;
    unsigned references;
    node_t *first;
    node_t **end;
    CUuserObject objects;
};

CUresult sim_graph_create(CUgraph *graph)
{
    static unsigned long last_number;
    SIM_REQUIRE((*graph = malloc(sizeof **graph)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    **graph =
        (struct CUgraph_st){.number = ++last_number, .references = 1, .end = &(*graph)->first};
    return CUDA_SUCCESS;
}

CUresult sim_graph_add(CUgraph graph, sim_work_t *work, void *data)
{
    node_t *node = malloc(sizeof *node);
    if (node == NULL) {
        free(data);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *node = (node_t){.work = work, .data = data};
    *graph->end = node;
    graph->end = &node->next;
    return CUDA_SUCCESS;
}

static void destroy_object(CUuserObject object)
{
    pthread_mutex_unlock(&sim_lock);
    sim_call_back(object->destroy, object->argument);
    pthread_mutex_lock(&sim_lock);
    free(object);
}

void sim_graph_release(CUgraph graph)
{
    if (--graph->references > 0) {
        return;
    }
    for (node_t *node; (node = graph->first) != NULL; free(node)) {
        graph->first = node->next;
        free(node->data);
    }
    for (CUuserObject object; (object = graph->objects) != NULL; destroy_object(object)) {
        graph->objects = object->next;
    }
    free(graph);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    (void)flags;
    SIM_CALL;
    return sim_graph_create(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    SIM_LOCKED;
    sim_graph_release(graph);
    return sim_intercept(__func__);
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned flags)
{
    (void)flags;
    SIM_CALL;
    FILE *file = fopen(path, "we");
    SIM_REQUIRE(file != NULL, CUDA_ERROR_OPERATING_SYSTEM);
    fprintf(file, "digraph dot {\nsubgraph cluster_%lu {\nlabel=\"graph_%lu\"\n}\n}\n",
            graph->number, graph->number);
    return fclose(file) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    (void)flags;
    SIM_CALL_IN(context);
    graph->references++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    SIM_CALL;
    sim_graph_release((CUgraph)executable);
    return CUDA_SUCCESS;
}

static CUresult replay(CUcontext context, void *data)
{
    CUgraph graph = *(CUgraph *)data;
    CUresult result = CUDA_SUCCESS;
    for (const node_t *node = graph->first; node != NULL && result == CUDA_SUCCESS;
         node = node->next) {
        result = node->work(context, node->data);
    }
    SIM_LOCKED;
    sim_graph_release(graph);
    return result;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    SIM_CALL;
    CUgraph graph = (CUgraph)executable;
    SIM_TRY(sim_stream_resolve(&stream));
    SIM_REQUIRE(sim_capture_graph(stream) == NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUgraph *launch = malloc(sizeof(CUgraph));
    if (launch != NULL) {
        *launch = graph;
    }
    graph->references++;
    const CUresult result = sim_stream_enqueue(stream, replay, launch);
    graph->references -= result != CUDA_SUCCESS;
    return result;
}

/* An object has one reference, which is its creator's or a graph's. */
CUresult cuUserObjectCreate(CUuserObject *object, void *argument, CUhostFn destroy,
                            unsigned references, unsigned flags)
{
    SIM_CALL;
    SIM_REQUIRE(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(references == 1, CUDA_ERROR_NOT_SUPPORTED);
    SIM_REQUIRE((*object = malloc(sizeof **object)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    **object = (struct CUuserObject_st){.destroy = destroy, .argument = argument};
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    SIM_CALL;
    SIM_REQUIRE(count == 1, CUDA_ERROR_NOT_SUPPORTED);
    destroy_object(object);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    SIM_CALL;
    SIM_REQUIRE(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_NOT_SUPPORTED);
    object->next = graph->objects;
    graph->objects = object;
    return CUDA_SUCCESS;
}
