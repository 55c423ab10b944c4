#include "transfer/election.h"

/* For so many sends, what a rank has last heard still counts. */
#define SENDS_REMEMBERED 128

static bool has_executor(const culvert_transfer_t *transfer)
{
    const culvert_peer_t *peer = transfer->peer;
    return transfer->buffer.gpu != NULL && transfer->buffer.gpu->sliced && peer->same_node &&
           peer->core->parameters.one_executor && culvert_peer_is_in_own_job(peer);
}

uint64_t culvert_election_propose(const culvert_transfer_t *send, culvert_message_body_t *rts)
{
    culvert_peer_t *peer = send->peer;
    culvert_transfers_t *transfers = send->transfers;
    if (!has_executor(send)) {
        return peer->name;
    }
    uint64_t executor = peer->name;
    if (transfers->election.sends_left > 0 && transfers->election.gpu == send->buffer.gpu) {
        transfers->election.sends_left--;
        executor = transfers->election.executor;
    } else if (peer->transfers.exchange_sends > 0 || (rts->flags & CULVERT_RTS_BLOCKING)) {
        /* In a one-way run of non-blocking sends, the receiver does all copies anyway. */
        executor = peer->core->launcher.name;
        transfers->election.offered_gpu = send->buffer.gpu;
    }
    peer->transfers.exchange_sends -= peer->transfers.exchange_sends > 0;
    rts->executor = executor < peer->name ? culvert_name_rank(executor) + 1 : 0;
    return culvert_min(executor, peer->name);
}

bool culvert_election_hear(const culvert_transfer_t *receive, const culvert_message_body_t *rts,
                           uint64_t *executor)
{
    culvert_peer_t *sender = receive->peer;
    culvert_transfers_t *transfers = receive->transfers;
    const uint64_t own_name = sender->core->launcher.name;
    if (!has_executor(receive)) {
        return false;
    }
    sender->transfers.exchange_sends = SENDS_REMEMBERED;
    *executor = culvert_name_beside(sender->name, rts->executor - 1);
    if (rts->executor == 0 || *executor >= own_name ||
        !culvert_uuid_equal(&receive->remote.gpu, &receive->buffer.gpu->uuid)) {
        return false;
    }
    /* Only a lower rank's proposal is adopted, so that no ring of ranks keeps an old one alive. */
    if (sender->name < own_name &&
        (transfers->election.sends_left == 0 || *executor <= transfers->election.executor)) {
        transfers->election.gpu = receive->buffer.gpu;
        transfers->election.executor = *executor;
        transfers->election.sends_left = SENDS_REMEMBERED;
    }
    return true;
}
