/* Messages to the user, on standard error, each naming its node and rank. Any thread may log. */
#ifndef CULVERT_BASE_LOG_H
#define CULVERT_BASE_LOG_H

#include <stdbool.h>

typedef enum {
    CULVERT_LOG_ALWAYS,
    CULVERT_LOG_FALLBACKS, /* a fast path failed and a slower one took over */
    CULVERT_LOG_DECISIONS  /* data took a route that none had taken before */
} culvert_log_level_t;

typedef struct {
    char node[64];
    unsigned rank;
    unsigned verbosity;
    bool speaks_for_node; /* this rank logs what is true of its whole node */
} culvert_log_t;

void culvert_log_init(culvert_log_t *log, unsigned rank, unsigned verbosity);
void culvert_log(const culvert_log_t *log, culvert_log_level_t level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
