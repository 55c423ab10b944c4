#include "memory/owners.h"

#include <stdlib.h>

static culvert_ownership_t *record_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_ownership_t, link);
}

static void destroy(culvert_owners_t *owners, culvert_ownership_t *record)
{
    culvert_table_remove(&owners->by_buffer_id, &record->entry);
    culvert_list_remove(&record->link);
    culvert_chunks_free(&record->chunks);
    free(record->untried);
    free(record);
}

void culvert_owners_init(culvert_owners_t *owners)
{
    *owners = (culvert_owners_t){0};
    culvert_list_init(&owners->all);
}

void culvert_owners_close(culvert_owners_t *owners)
{
    CULVERT_LIST_EACH(link, &owners->all) {
        destroy(owners, record_of(link));
    }
    culvert_table_clear(&owners->by_buffer_id);
}

culvert_ownership_t *culvert_owners_find(const culvert_owners_t *owners, uint64_t buffer_id)
{
    culvert_entry_t *entry = culvert_table_first(&owners->by_buffer_id, buffer_id);
    return entry != NULL ? CULVERT_CONTAINER(entry, culvert_ownership_t, entry) : NULL;
}

culvert_ownership_t *culvert_owners_add(culvert_owners_t *owners, const culvert_buffer_t *buffer)
{
    CULVERT_LIST_EACH(link, &owners->all) {
        if (culvert_chunks_are_gone(&record_of(link)->chunks)) {
            destroy(owners, record_of(link));
        }
    }
    culvert_ownership_t *record = calloc(1, sizeof *record);
    if (record == NULL || culvert_chunks_find(&record->chunks, buffer) != CULVERT_OK) {
        free(record);
        return NULL;
    }
    record->refusal = CULVERT_REASON_OWNER_UNKNOWN;
    culvert_table_append(&owners->by_buffer_id, &record->entry, buffer->id);
    culvert_list_append(&owners->all, &record->link);
    return record;
}

void culvert_owners_revoke(culvert_owners_t *owners, uint64_t name, uint64_t id)
{
    CULVERT_LIST_EACH(link, &owners->all) {
        culvert_ownership_t *record = record_of(link);
        if (record->found.owner.name == name + 1 && record->found.handle.id == id) {
            record->refusal = CULVERT_REASON_OWNER_FREED;
        }
    }
}
