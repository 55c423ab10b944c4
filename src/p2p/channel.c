/* The matchers, one for each communicator id. A message may come before its communicator exists. */
#include "p2p/message.h"

#include <stdlib.h>

typedef struct culvert_channel {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_matcher_t matcher;
} channel_t;

static CULVERT_APART channel_t *look_up(culvert_context_t *context, uint32_t id)
{
    culvert_entry_t *entry = culvert_table_first(&context->channels_by_id, id);
    if (entry != NULL) {
        return CULVERT_CONTAINER(entry, channel_t, entry);
    }
    channel_t *channel = malloc(sizeof *channel);
    if (channel == NULL) {
        culvert_record_cause("out of host memory for a communicator");
        return NULL;
    }
    culvert_matcher_init(&channel->matcher);
    culvert_table_append(&context->channels_by_id, &channel->entry, id);
    culvert_list_append(&context->channels, &channel->link);
    return channel;
}

culvert_matcher_t *culvert_channel_find(culvert_context_t *context, uint32_t id)
{
    if (context->last_channel == NULL || context->last_channel->entry.key != id) {
        context->last_channel = look_up(context, id);
    }
    return context->last_channel != NULL ? &context->last_channel->matcher : NULL;
}

void culvert_channel_withdraw(culvert_request_t *request)
{
    culvert_matcher_withdraw(request->matcher, &request->posted);

    request->matcher = NULL;
}

culvert_request_t *culvert_channel_take_receive(culvert_matcher_t *matcher, int32_t source,
                                                int32_t tag)
{
    culvert_posted_t *posted = culvert_matcher_find_posted(matcher, source, tag);
    if (posted == NULL) {
        return NULL;
    }
    culvert_request_t *request = CULVERT_CONTAINER(posted, culvert_request_t, posted);
    culvert_channel_withdraw(request);
    return request;
}

static void empty(culvert_context_t *context, channel_t *channel)
{
    for (culvert_unexpected_t *found;
         (found = culvert_matcher_any_unexpected(&channel->matcher)) != NULL;) {
        culvert_matcher_remove(&channel->matcher, found);
        culvert_message_drop(context, CULVERT_CONTAINER(found, culvert_message_t, unexpected));
    }
}

static void destroy(culvert_context_t *context, channel_t *channel)
{
    culvert_table_remove(&context->channels_by_id, &channel->entry);
    culvert_list_remove(&channel->link);
    context->last_channel = NULL;
    culvert_matcher_close(&channel->matcher);
    free(channel);
}

void culvert_p2p_forget_comm(culvert_context_t *context, uint32_t id)
{
    culvert_context_lock(context);
    culvert_entry_t *entry = culvert_table_first(&context->channels_by_id, id);
    if (entry != NULL) {
        channel_t *channel = CULVERT_CONTAINER(entry, channel_t, entry);
        empty(context, channel);
        /* Only MPI_Finalize frees a communicator that still has receives. */
        if (culvert_list_is_empty(&channel->matcher.receives)) {
            destroy(context, channel);
        }
    }
    culvert_context_unlock(context);
}

void culvert_channels_empty(culvert_context_t *context)
{
    CULVERT_LIST_EACH(link, &context->channels) {
        channel_t *channel = CULVERT_CONTAINER(link, channel_t, link);
        empty(context, channel);
        CULVERT_LIST_EACH(each, &channel->matcher.receives) {
            culvert_channel_withdraw(CULVERT_CONTAINER(each, culvert_request_t, posted.link));
        }
    }
}

void culvert_channels_fail_receives(const culvert_peer_t *peer)
{
    CULVERT_LIST_EACH(link, &peer->context->channels) {
        CULVERT_LIST_EACH(each, &CULVERT_CONTAINER(link, channel_t, link)->matcher.receives) {
            culvert_request_t *request = CULVERT_CONTAINER(each, culvert_request_t, posted.link);
            if (request->peer == peer->name) {
                culvert_channel_withdraw(request);
                culvert_request_complete(request, culvert_peer_failure(peer));
            }
        }
    }
}

void culvert_channels_close(culvert_context_t *context)
{
    context->closing = true;
    culvert_channels_empty(context);
    CULVERT_LIST_EACH(link, &context->channels) {
        destroy(context, CULVERT_CONTAINER(link, channel_t, link));
    }
    culvert_table_clear(&context->channels_by_id);
    CULVERT_LIST_EACH(link, &context->peers) {
        culvert_messages_abandon(CULVERT_CONTAINER(link, culvert_peer_t, link));
    }
}
