#include "base/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* Returns what follows the digits, or NULL. */
static const char *parse_digits(const char *text, uint64_t *value)
{
    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text)) {
        return NULL;
    }
    char *end = NULL;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return errno == 0 ? skip_spaces(end) : NULL;
}

bool culvert_parse_number(const char *text, uint64_t *value)
{
    text = parse_digits(text, value);
    return text != NULL && *text == '\0';
}

bool culvert_parse_bytes(const char *text, uint64_t *value)
{
    static const char prefixes[] = "kmgt";
    text = parse_digits(text, value);
    if (text == NULL) {
        return false;
    }
    const char *prefix = *text == '\0' ? NULL : strchr(prefixes, tolower((unsigned char)*text));
    if (prefix != NULL) {
        if (__builtin_mul_overflow(*value, UINT64_C(1024) << 10 * (prefix - prefixes), value)) {
            return false;
        }
        text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
    }
    text += tolower((unsigned char)*text) == 'b';
    return *skip_spaces(text) == '\0';
}

culvert_bytes_text_t culvert_format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;
    while (unit < 6 && bytes >> 10 * (unit + 1) != 0) {
        unit++;
    }
    const uint64_t scale = UINT64_C(1) << 10 * unit;
    culvert_bytes_text_t result;
    snprintf(result.text, sizeof result.text, "%.*f %s", bytes % scale != 0,
             (double)bytes / (double)scale, units[unit]);
    return result;
}
