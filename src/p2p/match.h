/*
 * MPI's matching rules for one communicator, in constant time. The caller owns the records.
 *
 * A receive has one of four patterns, by which of its source and tag are wildcards. An arriving
 * message first tries the oldest receive, which usually matches. Only if that fails are the
 * receives put in a hash table, and the message takes the oldest of the four patterns' first
 * receives. An unexpected message is put in a table under each pattern that receives have used. A
 * negative tag is Open MPI's own, and no wildcard matches it.
 */
#ifndef CULVERT_P2P_MATCH_H
#define CULVERT_P2P_MATCH_H

#include "base/table.h"

#define CULVERT_PATTERNS 4

typedef struct {
    culvert_link_t link;
    uint64_t stamp; /* 0 until it is in the table */
    culvert_entry_t entry;
} culvert_posted_t;

typedef struct {
    culvert_entry_t entries[CULVERT_PATTERNS];
} culvert_unexpected_t;

typedef struct {
    culvert_link_t receives; /* oldest first */
    culvert_table_t posted;
    uint64_t last_stamp;
    size_t wildcard_receives;
    culvert_table_t unexpected;
    unsigned patterns_asked;
} culvert_matcher_t;

void culvert_matcher_init(culvert_matcher_t *matcher);
void culvert_matcher_close(culvert_matcher_t *matcher);

void culvert_matcher_post(culvert_matcher_t *matcher, culvert_posted_t *posted, int32_t source,
                          int32_t tag);
void culvert_matcher_withdraw(culvert_matcher_t *matcher, culvert_posted_t *posted);
/* The receive that this message matches, or NULL. */
culvert_posted_t *culvert_matcher_find_posted(culvert_matcher_t *matcher, int32_t source,
                                              int32_t tag);

void culvert_matcher_keep(culvert_matcher_t *matcher, culvert_unexpected_t *message, int32_t source,
                          int32_t tag);
void culvert_matcher_remove(culvert_matcher_t *matcher, culvert_unexpected_t *message);
/* The message that this receive matches, or NULL. */
culvert_unexpected_t *culvert_matcher_find_unexpected(culvert_matcher_t *matcher, int32_t source,
                                                      int32_t tag);
/* Any waiting message, whatever its tag. */
culvert_unexpected_t *culvert_matcher_any_unexpected(const culvert_matcher_t *matcher);

#endif
