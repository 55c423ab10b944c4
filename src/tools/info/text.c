#include "tools/info/text.h"

#include "tools/common/cuda_api.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void print_wrapped(FILE *stream, const char *lead, const char *format, ...)
{
    char *whole = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int total = vasprintf(&whole, format, arguments);
    va_end(arguments);
    if (total < 0) {
        tool_abort("out of host memory");
    }
    const int indent = (int)strlen(lead);
    const size_t room = TEXT_WIDTH - indent;
    for (const char *rest = whole; *rest != '\0'; rest += strspn(rest, " ")) {
        size_t length = strlen(rest);
        if (length > room) {
            const char *space = memrchr(rest, ' ', room + 1);
            length = space != NULL ? (size_t)(space - rest) : room;
        }
        fprintf(stream, "%*s%.*s\n", indent, rest == whole ? lead : "", (int)length, rest);
        rest += length;
    }
    free(whole);
}

void row_add(row_t *row, int width, const char *format, ...)
{
    char cell[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    const int used = (int)strlen(row->text);
    const int padding = row->end > used ? row->end - used : used > 0;
    snprintf(row->text + used, sizeof row->text - used, "%*s%s", padding, "", cell);
    row->end += width;
}

void row_print(row_t *row, FILE *stream)
{
    print_wrapped(stream, "  ", "%s", row->text);
    *row = (row_t){0};
}
