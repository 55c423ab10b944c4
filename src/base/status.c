#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char cause[CULVERT_CAUSE_BYTES];

void culvert_record_cause(const char *format, ...)
{
    /* The new cause may quote the old one. */
    char text[CULVERT_CAUSE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(cause, text, sizeof cause);
}

const char *culvert_cause(void)
{
    return cause;
}
