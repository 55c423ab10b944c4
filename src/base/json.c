#include "base/json.h"

#include <inttypes.h>

static void write_text(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (const unsigned char *next = (const unsigned char *)text; *next != '\0'; next++) {
        if (*next == '"' || *next == '\\') {
            fprintf(stream, "\\%c", *next);
        } else if (*next < ' ' || *next > '~') {
            /* Names from the system need not be UTF-8, which JSON has to be. */
            fprintf(stream, "\\u%04x", *next);
        } else {
            fputc(*next, stream);
        }
    }
    fputc('"', stream);
}

static void begin_value(culvert_json_t *json, const char *key)
{
    if (json->depth > 0) {
        fprintf(json->stream, "%s\n%*s", json->has_value ? "," : "", (int)(2 * json->depth), "");
    }
    if (key != NULL) {
        write_text(json->stream, key);
        fputs(": ", json->stream);
    }
    json->has_value = true;
}

static void begin_level(culvert_json_t *json, const char *key, bool array)
{
    begin_value(json, key);
    fputc(array ? '[' : '{', json->stream);
    json->arrays = json->arrays << 1 | array;
    json->depth++;
    json->has_value = false;
}

void culvert_json_object(culvert_json_t *json, const char *key)
{
    begin_level(json, key, false);
}

void culvert_json_array(culvert_json_t *json, const char *key)
{
    begin_level(json, key, true);
}

void culvert_json_end(culvert_json_t *json)
{
    json->depth--;
    if (json->has_value) {
        fprintf(json->stream, "\n%*s", (int)(2 * json->depth), "");
    }
    fprintf(json->stream, "%c%s", json->arrays & 1 ? ']' : '}', json->depth == 0 ? "\n" : "");
    json->arrays >>= 1;
    json->has_value = true;
}

void culvert_json_string(culvert_json_t *json, const char *key, const char *text)
{
    begin_value(json, key);
    if (text != NULL) {
        write_text(json->stream, text);
    } else {
        fputs("null", json->stream);
    }
}

void culvert_json_number(culvert_json_t *json, const char *key, uint64_t value)
{
    begin_value(json, key);
    fprintf(json->stream, "%" PRIu64, value);
}

void culvert_json_boolean(culvert_json_t *json, const char *key, bool value)
{
    begin_value(json, key);
    fputs(value ? "true" : "false", json->stream);
}
