#include "peer/owner_search.h"

#include "memory/allocations.h"

#include <stdlib.h>
#include <string.h>

/* Trying a wrong candidate takes up to 250 us. These bound that for one use, and for each rank. */
#define TRIALS_PER_USE 4
#define MOST_CANDIDATES 32

static void tell(culvert_peer_t *peer, culvert_header_kind_t kind, uint64_t count,
                 const void *attachment, size_t bytes)
{
    culvert_peer_tell(peer, &(culvert_header_t){.kind = kind,
                                                .count = count,
                                                .attachment = attachment,
                                                .attachment_bytes = bytes});
}

/* A rank of another job may not know this one, or may have closed its connection. */
bool culvert_owner_hold(culvert_peers_t *peers, uint64_t owner, const culvert_handle_t *handle)
{
    culvert_peer_t *peer = culvert_name_job(owner) == culvert_name_job(peers->core->launcher.name)
                               ? culvert_peer_find(peers, owner)
                               : NULL;
    if (peer != NULL) {
        tell(peer, CULVERT_KIND_HOLD, handle->id, &handle->address, sizeof handle->address);
    }
    return peer != NULL;
}

/* The importer. */

static bool may_own(culvert_peer_t *peer)
{
    const culvert_launcher_t *launcher = &peer->core->launcher;
    uint64_t node = 0;
    if (peer->failed || peer->name == launcher->name || !culvert_peer_is_in_own_job(peer)) {
        return false;
    }
    return peer->endpoint != NULL
               ? peer->same_node
               : culvert_peers_node_of(peer->peers, peer->name, &node) == CULVERT_OK &&
                     node == launcher->node;
}

/* Only ranks that this one has had to do with are asked, so that a search makes no connections to
 * the whole node. The list of peers only grows, and later ones are asked at a later use. */
static void ask_new_peers(culvert_peers_t *peers, culvert_ownership_t *record)
{
    const culvert_owner_query_t query = {record->chunks.address, record->chunks.bytes};
    while (record->last_asked->next != &peers->all) {
        culvert_peer_t *peer = CULVERT_CONTAINER(record->last_asked->next, culvert_peer_t, link);
        record->last_asked = &peer->link;
        if (may_own(peer)) {
            record->unanswered++;
            tell(peer, CULVERT_KIND_OWNER_QUERY, record->entry.key, &query, sizeof query);
        }
    }
}

/* The buffer is in use by an MPI call, so the application cannot be closing it meanwhile. */
static bool try_candidates(culvert_peers_t *peers, culvert_ownership_t *record,
                           const culvert_buffer_t *buffer)
{
    culvert_core_t *core = peers->core;
    for (int trials = 0; trials < TRIALS_PER_USE && record->untried_count > 0; trials++) {
        const culvert_candidate_t *candidate = &record->untried[--record->untried_count];
        if (culvert_mappings_locate(&core->mappings, &candidate->handle, buffer->gpu) ==
            buffer->allocation) {
            record->found = *candidate;
            record->found.owner.shift = candidate->handle.address - buffer->allocation;
            culvert_count(&core->owners.found, 1);
            culvert_owner_hold(peers, candidate->owner.name - 1, &candidate->handle);
            return true;
        }
    }
    return false;
}

static bool is_settled(const culvert_ownership_t *record)
{
    return record->found.owner.name != 0;
}

CULVERT_APART void culvert_owner_search_advance(culvert_peers_t *peers,
                                                const culvert_buffer_t *buffer)
{
    culvert_core_t *core = peers->core;
    culvert_ownership_t *record = culvert_owners_find(&core->owners, buffer->id);
    if (record == NULL) {
        if (!culvert_owners_are_sought(&core->parameters) ||
            culvert_exports_count_use(&core->exports, buffer) + 1 < core->parameters.owner_search ||
            (record = culvert_owners_add(&core->owners, buffer)) == NULL) {
            return;
        }
        record->last_asked = &peers->all;
    }
    if (is_settled(record)) {
        return;
    }
    ask_new_peers(peers, record);
    record->refusal = try_candidates(peers, record, buffer) ? CULVERT_REASON_NONE
                      : record->unanswered > 0 || record->untried_count > 0
                          ? CULVERT_REASON_OWNER_UNKNOWN
                          : CULVERT_REASON_OWNER_NOT_FOUND;
}

/* A candidate for which there is no memory is missed. */
static void take_answer(culvert_peer_t *peer, const culvert_header_t *header)
{
    culvert_ownership_t *record = culvert_owners_find(&peer->core->owners, header->count);
    if (record == NULL || is_settled(record)) {
        return;
    }
    if (header->attachment_bytes == 0) {
        record->unanswered -= record->unanswered > 0;
        return;
    }
    culvert_candidate_t candidate;
    memcpy(&candidate, header->attachment, sizeof candidate);
    candidate.owner.name = peer->name + 1;
    culvert_candidate_t *untried =
        candidate.handle.kind == CULVERT_HANDLE_LEGACY
            ? realloc(record->untried, (record->untried_count + 1) * sizeof *untried)
            : NULL;
    if (untried != NULL) {
        record->untried = untried;
        untried[record->untried_count++] = candidate;
    }
}

/* The owner. */

static void answer(culvert_peer_t *peer, const culvert_header_t *header)
{
    culvert_core_t *core = peer->core;
    culvert_owner_query_t query;
    culvert_buffer_t found[MOST_CANDIDATES];
    memcpy(&query, header->attachment, sizeof query);
    const size_t count = culvert_driver.loaded && !core->closing
                             ? culvert_allocations_list(&core->gpus, query.bytes, query.address,
                                                        found, MOST_CANDIDATES)
                             : 0;
    for (size_t i = 0; i < count; i++) {
        culvert_export_t *export = NULL;
        if (culvert_exports_find(&core->exports, &found[i], &export) == CULVERT_OK) {
            const culvert_candidate_t candidate = {.handle = *culvert_export_handle(export),
                                                   .owner.gpu = found[i].gpu->uuid};
            tell(peer, CULVERT_KIND_OWNER_ANSWER, header->count, &candidate, sizeof candidate);
        }
    }
    tell(peer, CULVERT_KIND_OWNER_ANSWER, header->count, NULL, 0);
}

static void add_holder(culvert_peer_t *peer, const culvert_header_t *header)
{
    culvert_exports_t *exports = &peer->core->exports;
    uint64_t address = 0;
    memcpy(&address, header->attachment, sizeof address);
    culvert_export_t *export = culvert_exports_look_up(exports, address, header->count);
    if (export == NULL || culvert_export_add_holder(export, peer->name) != CULVERT_OK) {
        tell(peer, CULVERT_KIND_REVOKE, header->count, NULL, 0);
    }
}

CULVERT_APART void culvert_owner_search_arrived(const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    if (header->kind == CULVERT_KIND_OWNER_QUERY) {
        answer(arrival->peer, header);
    } else if (header->kind == CULVERT_KIND_OWNER_ANSWER) {
        take_answer(arrival->peer, header);
    } else {
        add_holder(arrival->peer, header);
    }
}
