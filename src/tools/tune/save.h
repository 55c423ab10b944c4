/* Writes a file whole or not at all. On failure, culvert_cause() says why. */
#ifndef CULVERT_TUNE_SAVE_H
#define CULVERT_TUNE_SAVE_H

#include "base/status.h"

#include <stdbool.h>

/* Finds out beforehand what would stop it. */
culvert_status_t save_check(const char *path, bool replace);
culvert_status_t save_text(const char *path, bool replace, const char *text);

#endif
