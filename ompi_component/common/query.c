/* What include/culvert/culvert.h calls. */
#include "common/runtime.h"

#include "culvert/culvert.h"
#include "transfer/forecast.h"

culvert_query_function_t culvert_ompi_query_path;

static void put_into_words(const culvert_forecast_t *forecast, culvert_answer_t *answer)
{
    const culvert_route_t *route = &forecast->route;
    const culvert_gpudirect_t *gpudirect = forecast->gpudirect;
    const bool rdma = culvert_paths_contain(CULVERT_RDMA_PATHS, route->path);
    snprintf(answer->path, sizeof answer->path, "%s", culvert_path_name(route->path));
    snprintf(answer->registration, sizeof answer->registration, "%s",
             !rdma                                           ? "none"
             : gpudirect->method == CULVERT_PATH_RDMA_DMABUF ? "dma-buf"
                                                             : "peer memory");
    snprintf(answer->ports, sizeof answer->ports, "%s", rdma ? gpudirect->ports : "");
    answer->exports_dmabuf = forecast->exports_dmabuf;
    culvert_route_explain(route, "", "\n", answer->why, sizeof answer->why);
    if (gpudirect != NULL) {
        char *end = answer->why + strlen(answer->why);
        culvert_gpudirect_explain(gpudirect, end, answer->why + sizeof answer->why - end - 1);
        end[strlen(end)] = '\n';
    }
}

static int query(const void *buffer, size_t bytes, int peer, MPI_Comm comm,
                 culvert_answer_t *answer)
{
    if (ompi_comm_invalid(comm)) {
        culvert_record_cause("the communicator is not valid");
        return MPI_ERR_COMM;
    }
    if (ompi_comm_peer_invalid(comm, peer)) {
        culvert_record_cause("the communicator has no rank %d", peer);
        return MPI_ERR_RANK;
    }
    culvert_forecast_t forecast;
    culvert_ompi_lock();
    const culvert_status_t status = culvert_forecast(
        &culvert_ompi_runtime.peers, culvert_ompi_peer(comm, peer), buffer, bytes, &forecast);
    culvert_ompi_unlock();
    if (status == CULVERT_OK) {
        put_into_words(&forecast, answer);
    }
    return culvert_ompi_error(status);
}

/* The answer may grow at its end, and a program built with an older header gets its own part. */
int culvert_ompi_query_path(const void *buffer, size_t bytes, int peer, MPI_Comm comm,
                            culvert_answer_t *answer, size_t answer_bytes)
{
    if (!culvert_ompi_is_running() || answer == NULL) {
        return answer == NULL ? MPI_ERR_ARG : MPI_ERR_UNSUPPORTED_OPERATION;
    }
    culvert_answer_t whole = {0};
    const int result = query(buffer, bytes, peer, comm, &whole);
    if (result != MPI_SUCCESS) {
        snprintf(whole.why, sizeof whole.why, "%s\n", culvert_cause());
    }
    memset(answer, 0, answer_bytes);
    memcpy(answer, &whole, culvert_min(answer_bytes, sizeof whole));
    return result;
}
