#include "p2p/match.h"

#include "peer/header.h"

enum {
    EXACT,
    ANY_SOURCE,
    ANY_TAG,
    ANY_BOTH
};

/* What a negative tag becomes where others become CULVERT_ANY. No receive asks for it. */
#define ANY_NEGATIVE INT32_MIN

static uint64_t key_of(int32_t source, int32_t tag)
{
    return (uint64_t)(uint32_t)source << 32 | (uint32_t)tag;
}

static unsigned pattern_of(uint64_t key)
{
    return ((int32_t)(key >> 32) == CULVERT_ANY ? ANY_SOURCE : 0) |
           ((int32_t)key == CULVERT_ANY ? ANY_TAG : 0);
}

/* The key of the receives with this pattern that match a message. */
static uint64_t generalise(uint64_t exact, unsigned pattern)
{
    const int32_t tag = (int32_t)exact;
    const int32_t any_tag = tag < 0 ? ANY_NEGATIVE : CULVERT_ANY;
    return key_of(pattern & ANY_SOURCE ? CULVERT_ANY : (int32_t)(exact >> 32),
                  pattern & ANY_TAG ? any_tag : tag);
}

/* ANY_BOTH keeps the order of arrival, from which the other two can be built later. */
static bool is_filed(const culvert_matcher_t *matcher, unsigned pattern)
{
    return ((matcher->patterns_asked | 1U << EXACT | 1U << ANY_BOTH) >> pattern) & 1;
}

static culvert_unexpected_t *message_of(culvert_entry_t *entry, unsigned pattern)
{
    return entry == NULL ? NULL : CULVERT_CONTAINER(entry - pattern, culvert_unexpected_t, entries);
}

void culvert_matcher_init(culvert_matcher_t *matcher)
{
    *matcher = (culvert_matcher_t){0};
    culvert_list_init(&matcher->receives);
}

void culvert_matcher_close(culvert_matcher_t *matcher)
{
    culvert_table_clear(&matcher->posted);
    culvert_table_clear(&matcher->unexpected);
}

void culvert_matcher_post(culvert_matcher_t *matcher, culvert_posted_t *posted, int32_t source,
                          int32_t tag)
{
    posted->entry.key = key_of(source, tag);
    posted->stamp = 0;
    culvert_list_append(&matcher->receives, &posted->link);
}

void culvert_matcher_withdraw(culvert_matcher_t *matcher, culvert_posted_t *posted)
{
    culvert_list_remove(&posted->link);
    if (posted->stamp != 0) {
        matcher->wildcard_receives -= pattern_of(posted->entry.key) != EXACT;
        culvert_table_remove(&matcher->posted, &posted->entry);
    }
}

static culvert_posted_t *posted_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_posted_t, link);
}

/* The receives that are not yet filed are the newest. */
static void file_receives(culvert_matcher_t *matcher)
{
    culvert_link_t *link = &matcher->receives;
    while (link->previous != &matcher->receives && posted_of(link->previous)->stamp == 0) {
        link = link->previous;
    }
    for (; link != &matcher->receives; link = link->next) {
        culvert_posted_t *posted = posted_of(link);
        posted->stamp = ++matcher->last_stamp;
        matcher->wildcard_receives += pattern_of(posted->entry.key) != EXACT;
        culvert_table_append(&matcher->posted, &posted->entry, posted->entry.key);
    }
}

static CULVERT_APART culvert_posted_t *search_posted(culvert_matcher_t *matcher, int32_t source,
                                                     int32_t tag)
{
    file_receives(matcher);
    const unsigned patterns = matcher->wildcard_receives > 0 ? CULVERT_PATTERNS : 1;
    culvert_posted_t *oldest = NULL;
    for (unsigned pattern = 0; pattern < patterns; pattern++) {
        culvert_entry_t *entry =
            culvert_table_first(&matcher->posted, generalise(key_of(source, tag), pattern));
        if (entry != NULL) {
            culvert_posted_t *posted = CULVERT_CONTAINER(entry, culvert_posted_t, entry);
            oldest = oldest == NULL || posted->stamp < oldest->stamp ? posted : oldest;
        }
    }
    return oldest;
}

culvert_posted_t *culvert_matcher_find_posted(culvert_matcher_t *matcher, int32_t source,
                                              int32_t tag)
{
    if (culvert_list_is_empty(&matcher->receives)) {
        return NULL;
    }
    culvert_posted_t *oldest = posted_of(matcher->receives.next);
    const uint64_t wanted = oldest->entry.key;
    const uint64_t key = key_of(source, tag);
    return wanted == key || wanted == generalise(key, pattern_of(wanted))
               ? oldest
               : search_posted(matcher, source, tag);
}

void culvert_matcher_keep(culvert_matcher_t *matcher, culvert_unexpected_t *message, int32_t source,
                          int32_t tag)
{
    for (unsigned pattern = 0; pattern < CULVERT_PATTERNS; pattern++) {
        if (is_filed(matcher, pattern)) {
            culvert_table_append(&matcher->unexpected, &message->entries[pattern],
                                 generalise(key_of(source, tag), pattern));
        }
    }
}

void culvert_matcher_remove(culvert_matcher_t *matcher, culvert_unexpected_t *message)
{
    for (unsigned pattern = 0; pattern < CULVERT_PATTERNS; pattern++) {
        if (is_filed(matcher, pattern)) {
            culvert_table_remove(&matcher->unexpected, &message->entries[pattern]);
        }
    }
}

static void file_waiting(culvert_matcher_t *matcher, unsigned pattern, int32_t any_tag)
{
    culvert_table_t *table = &matcher->unexpected;
    for (culvert_entry_t *entry = culvert_table_first(table, key_of(CULVERT_ANY, any_tag));
         entry != NULL; entry = culvert_table_next(table, entry)) {
        culvert_entry_t *entries = message_of(entry, ANY_BOTH)->entries;
        culvert_table_append(table, &entries[pattern], generalise(entries[EXACT].key, pattern));
    }
}

culvert_unexpected_t *culvert_matcher_find_unexpected(culvert_matcher_t *matcher, int32_t source,
                                                      int32_t tag)
{
    if (matcher->unexpected.keys == 0) {
        return NULL;
    }
    const uint64_t key = key_of(source, tag);
    const unsigned pattern = pattern_of(key);
    if (!is_filed(matcher, pattern)) {
        matcher->patterns_asked |= 1U << pattern;
        file_waiting(matcher, pattern, CULVERT_ANY);
        file_waiting(matcher, pattern, ANY_NEGATIVE);
    }
    return message_of(culvert_table_first(&matcher->unexpected, key), pattern);
}

culvert_unexpected_t *culvert_matcher_any_unexpected(const culvert_matcher_t *matcher)
{
    const culvert_table_t *table = &matcher->unexpected;
    culvert_entry_t *entry = culvert_table_first(table, key_of(CULVERT_ANY, CULVERT_ANY));
    if (entry == NULL) {
        entry = culvert_table_first(table, key_of(CULVERT_ANY, ANY_NEGATIVE));
    }
    return message_of(entry, ANY_BOTH);
}
