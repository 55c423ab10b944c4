/* Blocking collectives: by a schedule, or by Open MPI's own algorithm if the ranks have host
 * buffers. */
#include "coll/coll.h"

#include "coll/assertion.h"
#include "coll/by_nccl.h"

static CULVERT_APART culvert_status_t run(culvert_operation_t *operation, culvert_group_t *group,
                                          const coll_call_t *call, culvert_approach_t approach)
{
    coll_translation_t translation;
    culvert_status_t status = culvert_coll_translate(call, &translation);
    if (status == CULVERT_OK) {
        culvert_ompi_lock();
        status = culvert_operation_open(operation, group, &translation.collective, &call->facts,
                                        approach);
        if (status == CULVERT_OK && (status = culvert_operation_start(operation)) == CULVERT_OK) {
            while ((status = culvert_operation_advance(operation)) == CULVERT_PENDING) {
                culvert_ompi_unlock();
                culvert_ompi_idle();
                culvert_ompi_lock();
            }
        }
        culvert_operation_close(operation);
        culvert_ompi_unlock();
    } else {
        culvert_ompi_fail(call->name, status);
    }
    culvert_coll_release(&translation);
    return status;
}

/* Any number of threads may be in this, so it does not use the module's operation. */
int culvert_coll_reduce_local(coll_module_t *module, const coll_call_t *call)
{
    culvert_operation_t operation = {0};
    const culvert_status_t status = run(&operation, &module->group, call, CULVERT_APPROACH_FLAT);
    culvert_operation_free(&operation);
    return culvert_ompi_error(status);
}

static CULVERT_APART int vote(coll_module_t *module, bool on_device, culvert_approach_t *approach)
{
    int ballot = culvert_group_ballot(&module->group, on_device,
                                      !on_device && culvert_coll_asserts_host_memory(module->comm));
    module->in_previous = true;
    const int result =
        module->previous.coll_allreduce(MPI_IN_PLACE, &ballot, 1, MPI_INT, MPI_MAX, module->comm,
                                        module->previous.coll_allreduce_module);
    module->in_previous = false;
    *approach = culvert_group_voted(&module->group, ballot);
    return result;
}

static CULVERT_APART int deny_unanimity(culvert_group_t *group, const coll_call_t *call)
{
    culvert_ompi_lock();
    const culvert_status_t status =
        culvert_unanimity_deny(group, culvert_group_number(group, CULVERT_FORM_BLOCKING));
    culvert_ompi_unlock();
    return culvert_ompi_fail(call->name, status);
}

static bool begin(coll_module_t *module, coll_call_t *call, coll_blocking_t *blocking)
{
    culvert_group_t *group = &module->group;
    if (culvert_ompi_runtime.core.parameters.nccl && !culvert_coll_is_excluded &&
        !group->host_only && culvert_coll_try_nccl(module, call, &blocking->result)) {
        return false;
    }
    culvert_approach_t approach = culvert_coll_is_excluded && !call->facts.reduces_halves
                                      ? CULVERT_APPROACH_HOST
                                      : culvert_group_approach(group, &call->facts);
    const bool scheduled = approach != CULVERT_APPROACH_HOST && approach != CULVERT_APPROACH_VOTE &&
                           approach != CULVERT_APPROACH_ASK &&
                           approach != CULVERT_APPROACH_UNANIMITY;
    bool on_device = !scheduled && culvert_staging_is_needed(call, &blocking->staging);
    blocking->opted_out = false;
    if (approach == CULVERT_APPROACH_VOTE) {
        if ((blocking->result = vote(module, on_device, &approach)) != OMPI_SUCCESS) {
            return false;
        }
        on_device = approach == CULVERT_APPROACH_TEAMS;
    }
    if (!on_device && approach == CULVERT_APPROACH_UNANIMITY) {
        return (blocking->result = deny_unanimity(group, call)) == OMPI_SUCCESS;
    }
    if (!scheduled && !on_device) {
        blocking->opted_out = approach == CULVERT_APPROACH_ASK && group->size > 1;
        if (blocking->opted_out) {
            culvert_ompi_lock();
            culvert_team_round_opt_out(group, culvert_group_number(group, CULVERT_FORM_BLOCKING), 0,
                                       &blocking->responder);
            culvert_ompi_unlock();
        }
        return true;
    }
    const culvert_status_t status = approach == CULVERT_APPROACH_HOST
                                        ? CULVERT_BUSY
                                        : run(&module->operation, group, call, approach);
    if (status != CULVERT_BUSY) {
        blocking->result = culvert_ompi_error(status);
        return false;
    }
    group->has_staged |= approach != CULVERT_APPROACH_ASK;
    blocking->result =
        culvert_staging_begin(call, &blocking->staging,
                              culvert_coll_is_excluded            ? CULVERT_REASON_COLL_EXCLUDED
                              : approach == CULVERT_APPROACH_HOST ? CULVERT_REASON_HOST_ALGORITHM
                                                                  : CULVERT_REASON_HOST_END);
    return blocking->result == OMPI_SUCCESS;
}

static bool has_asked_driver(const staging_t *staging)
{
    return staging->on_host[0].bytes + staging->on_host[1].bytes > 0;
}

CULVERT_HOT bool culvert_coll_begin(coll_module_t *module, coll_call_t *call,
                                    coll_blocking_t *blocking)
{
    const bool goes_on = begin(module, call, blocking);
    if (goes_on && has_asked_driver(&blocking->staging)) {
        memcpy(culvert_vouched_for, blocking->staging.on_host, sizeof culvert_vouched_for);
    }
    return goes_on;
}

int culvert_coll_end(coll_module_t *module, coll_blocking_t *blocking, int result)
{
    if (has_asked_driver(&blocking->staging)) {
        memset(culvert_vouched_for, 0, sizeof culvert_vouched_for);
    }
    /* The result depended on every rank, so all buffer infos have been answered. */
    if (blocking->opted_out) {
        culvert_ompi_lock();
        culvert_team_round_end_opt_out(&module->group, &blocking->responder);
        culvert_ompi_unlock();
    }
    return culvert_staging_end(&blocking->staging, result);
}
