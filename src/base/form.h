/* The three ways in which MPI lets an operation be called. */
#ifndef CULVERT_BASE_FORM_H
#define CULVERT_BASE_FORM_H

typedef enum {
    CULVERT_FORM_BLOCKING,
    CULVERT_FORM_NON_BLOCKING,
    CULVERT_FORM_PERSISTENT,
    CULVERT_FORM_COUNT
} culvert_form_t;

static inline const char *culvert_form_name(culvert_form_t form)
{
    static const char *const names[CULVERT_FORM_COUNT] = {"blocking", "non-blocking", "persistent"};
    return names[form];
}

#endif
