/*
 * An intrusive hash table that keeps a first-in, first-out queue for each key, which is what MPI
 * matching needs. The caller owns the entries. Insertion cannot fail: without memory to grow, the
 * table only gets slower. A table that is all zeros is empty, and must not be moved once used.
 */
#ifndef CULVERT_BASE_TABLE_H
#define CULVERT_BASE_TABLE_H

#include "base/list.h"

#define CULVERT_TABLE_FIRST_BITS 3

typedef struct culvert_entry {
    uint64_t key;
    culvert_link_t queue;        /* the entries with this key, in order */
    struct culvert_entry *chain; /* the bucket's next key; kept by the first entry of a queue */
} culvert_entry_t;

typedef struct {
    culvert_entry_t **buckets;
    unsigned bits;
    size_t keys;
    culvert_entry_t *first_buckets[1 << CULVERT_TABLE_FIRST_BITS];
} culvert_table_t;

void culvert_table_append(culvert_table_t *table, culvert_entry_t *entry, uint64_t key);
void culvert_table_remove(culvert_table_t *table, culvert_entry_t *entry);
/* The oldest entry with this key, or NULL. */
culvert_entry_t *culvert_table_first(const culvert_table_t *table, uint64_t key);
/* The entry after this one with the same key, or NULL. */
culvert_entry_t *culvert_table_next(const culvert_table_t *table, const culvert_entry_t *entry);
/* Forgets all entries. */
void culvert_table_clear(culvert_table_t *table);

#endif
