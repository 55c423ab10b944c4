/* An intrusive, circular list. A link that is in no list points at itself. */
#ifndef CULVERT_BASE_LIST_H
#define CULVERT_BASE_LIST_H

#include "base/util.h"

#include <stdbool.h>

typedef struct culvert_link {
    struct culvert_link *next;
    struct culvert_link *previous;
} culvert_link_t;

/* The body may remove `link`, but no other member. */
#define CULVERT_LIST_EACH(link, list)                                                              \
    for (culvert_link_t *link = (list)->next, *link##_next = link->next; link != (list);           \
         link = link##_next, link##_next = link->next)

static inline void culvert_list_init(culvert_link_t *list)
{
    list->next = list;
    list->previous = list;
}

static inline bool culvert_list_is_empty(const culvert_link_t *list)
{
    return list->next == list;
}

/* Given a member in place of the list, it inserts before that member. */
static inline void culvert_list_append(culvert_link_t *list, culvert_link_t *link)
{
    link->next = list;
    link->previous = list->previous;
    list->previous->next = link;
    list->previous = link;
}

static inline void culvert_list_remove(culvert_link_t *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    culvert_list_init(link);
}

/* Moves all members of `from` to the end of `list`. */
static inline void culvert_list_splice(culvert_link_t *list, culvert_link_t *from)
{
    if (!culvert_list_is_empty(from)) {
        from->next->previous = list->previous;
        from->previous->next = list;
        list->previous->next = from->next;
        list->previous = from->previous;
        culvert_list_init(from);
    }
}

/* Removes the first member; NULL if there is none. */
static inline culvert_link_t *culvert_list_pop(culvert_link_t *list)
{
    culvert_link_t *first = list->next;
    if (first == list) {
        return NULL;
    }
    list->next = first->next;
    list->next->previous = list;
    culvert_list_init(first);
    return first;
}

#endif
