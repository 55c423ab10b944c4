#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void culvert_log_init(culvert_log_t *log, unsigned rank, unsigned verbosity)
{
    *log = (culvert_log_t){.rank = rank, .verbosity = verbosity};
    if (gethostname(log->node, sizeof log->node - 1) != 0) {
        snprintf(log->node, sizeof log->node, "unknown");
    }
}

void culvert_log(const culvert_log_t *log, culvert_log_level_t level, const char *format, ...)
{
    if (level > log->verbosity) {
        return;
    }
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* One write, so that lines do not interleave. From glibc 2.37, fprintf cuts a line for stderr
     * into several. */
    dprintf(STDERR_FILENO, "culvert: node %s, rank %u: %s\n", log->node, log->rank, text);
}
