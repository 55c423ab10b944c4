#include "coll/by_nccl.h"

#include "common/reduction.h"

static culvert_nccl_t *provider(void)
{
    return &culvert_ompi_runtime.coll.nccl;
}

/* On return, whether it holds on all ranks. */
static int agree(MPI_Comm comm, bool *holds)
{
    int ballot = *holds;
    const int code = PMPI_Allreduce(MPI_IN_PLACE, &ballot, 1, MPI_INT, MPI_LAND, comm);
    *holds = code == MPI_SUCCESS && ballot;
    return code;
}

/* Rank 0 speaks for all, unless the failure is another rank's own. */
static void keep(culvert_nccl_comm_t *made, bool speaks)
{
    culvert_nccl_t *nccl = provider();
    culvert_ompi_lock();
    culvert_list_append(&nccl->comms, &made->link);
    nccl->started += made->handle != NULL;
    if (speaks) {
        culvert_log(&nccl->core->log,
                    nccl->has_explained ? CULVERT_LOG_FALLBACKS : CULVERT_LOG_ALWAYS,
                    "coll_culvert_nccl is set, but a communicator of %d ranks cannot use NCCL: %s. "
                    "Using Culvert's own algorithms.",
                    made->size, culvert_cause());
        nccl->has_explained = true;
    }
    culvert_ompi_unlock();
}

static int start(MPI_Comm comm, culvert_nccl_comm_t *made, culvert_nccl_offer_t *offers)
{
    culvert_nccl_offer(provider(), made->gpu, made->rank, &offers[made->rank]);
    int code = PMPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, offers, sizeof *offers, MPI_BYTE, comm);
    const culvert_status_t status =
        code == MPI_SUCCESS ? culvert_nccl_start(made, offers) : CULVERT_ERROR_UNSUPPORTED;
    char cause[CULVERT_CAUSE_BYTES];
    snprintf(cause, sizeof cause, "%s", culvert_cause());
    bool started = status == CULVERT_OK;
    code = code != MPI_SUCCESS ? code : agree(comm, &started);
    if (!started) {
        culvert_nccl_abandon(made);
    }
    culvert_record_cause("%s", cause);
    keep(made, code == MPI_SUCCESS && status != CULVERT_OK &&
                   (made->rank == 0 || status != CULVERT_ERROR_UNSUPPORTED));
    return code;
}

int culvert_ompi_start_nccl(MPI_Comm comm, const culvert_gpu_t *gpu, bool is_shared,
                            culvert_nccl_comm_t **made)
{
    const int size = ompi_comm_size(comm);
    culvert_nccl_offer_t *offers = calloc(size, sizeof *offers);
    culvert_nccl_comm_t *new = malloc(sizeof *new + size * sizeof *new->names);
    bool has_memory = offers != NULL && new != NULL;
    int code = agree(comm, &has_memory);
    if (has_memory && offers != NULL && new != NULL) {
        *new = (culvert_nccl_comm_t){
            .gpu = gpu, .is_shared = is_shared, .rank = ompi_comm_rank(comm), .size = size};
        for (int rank = 0; rank < size; rank++) {
            new->names[rank] = culvert_ompi_member(comm->c_local_group, rank);
        }
        code = start(comm, new, offers);
    } else {
        free(new);
        new = NULL;
    }
    free(offers);
    *made = new;
    return code;
}

/* Starting NCCL takes about a second. Without threads, blocking calls come in one order on all
 * ranks, whatever their communicators. */
static culvert_nccl_comm_t *find_shared(MPI_Comm comm)
{
    culvert_nccl_comm_t *found = NULL;
    culvert_ompi_lock();
    CULVERT_LIST_EACH(link, &provider()->comms) {
        culvert_nccl_comm_t *each = CULVERT_CONTAINER(link, culvert_nccl_comm_t, link);
        bool same = each->is_shared && each->size == ompi_comm_size(comm);
        for (int rank = 0; same && rank < each->size; rank++) {
            same = each->names[rank] == culvert_ompi_member(comm->c_local_group, rank);
        }
        found = same ? each : found;
    }
    culvert_ompi_unlock();
    return found;
}

/* By what all ranks know alike. */
static bool nccl_has(const coll_call_t *call)
{
    switch (call->kind) {
    case CULVERT_COLLECTIVE_EXCHANGE:
    case CULVERT_COLLECTIVE_ALLGATHER:
        return call->facts.all_to_all && call->receive.counts == NULL;
    case CULVERT_COLLECTIVE_REDUCE_SCATTER:
        return call->shares == NULL;
    default:
        return call->kind >= CULVERT_COLLECTIVE_BCAST && call->kind <= CULVERT_COLLECTIVE_REDUCE;
    }
}

/* False unless the operand is contiguous and aligned, on the one GPU. An absent one is skipped. */
static bool locate(coll_operand_t operand, uint64_t alignment, const culvert_gpu_t **gpu,
                   void **address)
{
    culvert_block_t block;
    culvert_buffer_t buffer;
    ompi_datatype_t *type = NULL;
    if (operand.blocks == 0 || operand.address == MPI_IN_PLACE) {
        return true;
    }
    operand.count *= operand.blocks;
    if (culvert_operand_block(&operand, 0, &block, &type) != CULVERT_OK ||
        block.view.layout != NULL ||
        culvert_ompi_classify(block.view, block.bytes, &buffer) != CULVERT_OK ||
        buffer.gpu == NULL || culvert_buffer_trim(&buffer, block.bytes) != CULVERT_OK ||
        (*gpu != NULL && *gpu != buffer.gpu)) {
        return false;
    }
    *gpu = buffer.gpu;
    *address = culvert_view_pointer(block.view);
    return (uintptr_t)*address % alignment == 0;
}

/* NCCL's reduce-scatter in place leaves the result elsewhere than MPI's. */
static bool locate_buffers(const coll_call_t *call, const culvert_gpu_t **gpu,
                           culvert_nccl_call_t *nccl_call)
{
    const uint64_t alignment =
        nccl_call->reduction != NULL ? culvert_element_alignment(nccl_call->reduction->element) : 1;
    void *input = NULL;
    if (!locate(call->send, alignment, gpu, &input) ||
        !locate(call->receive, alignment, gpu, &nccl_call->output) || *gpu == NULL) {
        return false;
    }
    const int own_block =
        call->kind == CULVERT_COLLECTIVE_ALLGATHER ? ompi_comm_rank(call->comm) : 0;
    nccl_call->input =
        input != NULL ? input : (char *)nccl_call->output + own_block * nccl_call->bytes;
    return input != NULL || call->kind != CULVERT_COLLECTIVE_REDUCE_SCATTER;
}

bool culvert_coll_try_nccl(coll_module_t *module, const coll_call_t *call, int *result)
{
    culvert_reduction_t reduction;
    culvert_nccl_call_t nccl_call = {.kind = call->kind,
                                     .root = call->root,
                                     .bytes = call->facts.bytes,
                                     .reduction = call->op != NULL ? &reduction : NULL};
    if (module->is_asking_about_nccl || module->group.remote_size > 0 || !nccl_has(call) ||
        (call->op != NULL &&
         culvert_ompi_reduction(call->op, call->receive.type, &reduction) != CULVERT_OK) ||
        !culvert_nccl_suits(&provider()->core->parameters, module->group.size, &nccl_call)) {
        return false;
    }
    module->nccl = module->nccl != NULL ? module->nccl : find_shared(module->comm);
    if (module->nccl_did_not_start) {
        return false;
    }
    const culvert_gpu_t *gpu = module->nccl != NULL ? module->nccl->gpu : NULL;
    bool all_can = (module->nccl == NULL || module->nccl->handle != NULL) &&
                   locate_buffers(call, &gpu, &nccl_call);
    module->is_asking_about_nccl = true;
    *result = agree(module->comm, &all_can);
    if (all_can && module->nccl == NULL) {
        *result = culvert_ompi_start_nccl(module->comm, gpu, true, &module->nccl);
        all_can = module->nccl != NULL && module->nccl->handle != NULL;
        module->nccl_did_not_start = !all_can;
    }
    module->is_asking_about_nccl = false;
    if (all_can) {
        *result =
            culvert_ompi_fail(call->name, culvert_nccl_run(provider(), module->nccl, &nccl_call));
    }
    return all_can || *result != MPI_SUCCESS;
}
