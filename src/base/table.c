#include "base/table.h"

#include <stdlib.h>

static size_t bucket_of(uint64_t key, unsigned bits)
{
    /* Fibonacci hashing: the product's top bits depend on every bit of the key. */
    return (key * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - bits);
}

/* The pointer that leads to the key's first entry, or the NULL that ends its bucket. */
static culvert_entry_t **slot_of(const culvert_table_t *table, uint64_t key)
{
    culvert_entry_t **slot = &table->buckets[bucket_of(key, table->bits)];
    while (*slot != NULL && (*slot)->key != key) {
        slot = &(*slot)->chain;
    }
    return slot;
}

static void free_buckets(culvert_table_t *table)
{
    if (table->buckets != table->first_buckets) {
        free(table->buckets);
    }
}

static CULVERT_APART void grow(culvert_table_t *table)
{
    const unsigned bits = table->bits + 2;
    culvert_entry_t **buckets = calloc((size_t)1 << bits, sizeof(culvert_entry_t *));
    if (buckets == NULL) {
        return;
    }
    for (size_t i = 0; i < (size_t)1 << table->bits; i++) {
        while (table->buckets[i] != NULL) {
            culvert_entry_t *entry = table->buckets[i];
            table->buckets[i] = entry->chain;
            entry->chain = buckets[bucket_of(entry->key, bits)];
            buckets[bucket_of(entry->key, bits)] = entry;
        }
    }
    free_buckets(table);
    table->buckets = buckets;
    table->bits = bits;
}

void culvert_table_append(culvert_table_t *table, culvert_entry_t *entry, uint64_t key)
{
    if (table->buckets == NULL) {
        table->buckets = table->first_buckets;
        table->bits = CULVERT_TABLE_FIRST_BITS;
    }
    culvert_entry_t **slot = slot_of(table, key);
    entry->key = key;
    entry->chain = NULL;
    if (*slot != NULL) {
        culvert_list_append(&(*slot)->queue, &entry->queue);
        return;
    }
    culvert_list_init(&entry->queue);
    *slot = entry;
    if (++table->keys > (size_t)1 << table->bits) {
        grow(table);
    }
}

void culvert_table_remove(culvert_table_t *table, culvert_entry_t *entry)
{
    culvert_entry_t **slot = slot_of(table, entry->key);
    if (culvert_list_is_empty(&entry->queue)) {
        *slot = entry->chain;
        table->keys--;
        return;
    }
    if (*slot == entry) {
        *slot = CULVERT_CONTAINER(entry->queue.next, culvert_entry_t, queue);
        (*slot)->chain = entry->chain;
    }
    culvert_list_remove(&entry->queue);
}

culvert_entry_t *culvert_table_first(const culvert_table_t *table, uint64_t key)
{
    return table->keys == 0 ? NULL : *slot_of(table, key);
}

culvert_entry_t *culvert_table_next(const culvert_table_t *table, const culvert_entry_t *entry)
{
    culvert_entry_t *next = CULVERT_CONTAINER(entry->queue.next, culvert_entry_t, queue);
    return next == culvert_table_first(table, entry->key) ? NULL : next;
}

void culvert_table_clear(culvert_table_t *table)
{
    free_buckets(table);
    *table = (culvert_table_t){0};
}
