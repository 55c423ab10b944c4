/*
 * Writes indented JSON to a stream, whose errors the caller checks. `key` names a member of an
 * object, and is NULL for an element of an array and for the outermost value. A writer starts as
 * {.stream = stream}.
 */
#ifndef CULVERT_BASE_JSON_H
#define CULVERT_BASE_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    unsigned depth;
    uint64_t arrays; /* a bit for each open level that is an array */
    bool has_value;  /* the innermost level is not empty */
} culvert_json_t;

void culvert_json_object(culvert_json_t *json, const char *key);
void culvert_json_array(culvert_json_t *json, const char *key);
/* Ends the innermost object or array. */
void culvert_json_end(culvert_json_t *json);

/* A NULL text is written as null. */
void culvert_json_string(culvert_json_t *json, const char *key, const char *text);
void culvert_json_number(culvert_json_t *json, const char *key, uint64_t value);
void culvert_json_boolean(culvert_json_t *json, const char *key, bool value);

#endif
