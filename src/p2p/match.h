/*
 * MPI's matching rules for one communicator, in constant time.
 *
 * A receive has one of four patterns, by which of source and tag are wildcards. Receives wait in a
 * queue for their key, and a message takes the oldest of the four that could want it. A waiting
 * message is filed under each pattern that has been asked for. A negative tag is Open MPI's own,
 * and no wildcard matches it. The caller owns the records. A matcher starts as all zeros.
 */
#ifndef CULVERT_P2P_MATCH_H
#define CULVERT_P2P_MATCH_H

#include "base/table.h"

#define CULVERT_PATTERNS 4

typedef struct {
    culvert_entry_t entry;
    uint64_t stamp;
} culvert_posted_t;

typedef struct {
    culvert_entry_t entries[CULVERT_PATTERNS];
} culvert_unexpected_t;

typedef struct {
    culvert_table_t posted;
    uint64_t last_stamp;
    size_t wildcard_receives;
    culvert_table_t unexpected;
    unsigned patterns_asked;
} culvert_matcher_t;

void culvert_matcher_close(culvert_matcher_t *matcher);

void culvert_matcher_post(culvert_matcher_t *matcher, culvert_posted_t *posted, int32_t source,
                          int32_t tag);
void culvert_matcher_withdraw(culvert_matcher_t *matcher, culvert_posted_t *posted);
/* The receive that this message matches, or NULL. */
culvert_posted_t *culvert_matcher_find_posted(const culvert_matcher_t *matcher, int32_t source,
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
