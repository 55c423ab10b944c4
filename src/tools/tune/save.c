#include "tools/tune/save.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char path[PATH_MAX + 32];
} draft_t;

static culvert_status_t cannot_write(const char *path)
{
    return CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "cannot write %s: %m", path);
}

/* Beside the file, since only there can it be renamed. */
static culvert_status_t write_draft(const char *path, const char *text, draft_t *draft)
{
    snprintf(draft->path, sizeof draft->path, "%s.%d.new", path, getpid());
    FILE *file = fopen(draft->path, "wxe");
    if (file == NULL) {
        return cannot_write(path);
    }
    const bool written = fputs(text, file) >= 0 && fflush(file) == 0 && fsync(fileno(file)) == 0;
    culvert_status_t status = written ? CULVERT_OK : cannot_write(path);
    if (fclose(file) != 0 && written) {
        status = cannot_write(path);
    }
    if (status != CULVERT_OK) {
        unlink(draft->path);
    }
    return status;
}

culvert_status_t save_check(const char *path, bool replace)
{
    struct stat existing;
    if (lstat(path, &existing) == 0 && !(replace && S_ISREG(existing.st_mode))) {
        return CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "%s %s", path,
                            S_ISREG(existing.st_mode)
                                ? "exists. Name another with --output, or replace it with --force"
                                : "is not a plain file. Name another with --output");
    }
    draft_t draft;
    const culvert_status_t status = write_draft(path, "\n", &draft);
    if (status == CULVERT_OK) {
        unlink(draft.path);
    }
    return status;
}

/* Neither call replaces a file. NFS has only the first, and some file systems only the second. */
static bool put_if_absent(const char *draft, const char *path)
{
    return link(draft, path) == 0 ||
           (errno != EEXIST && renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0);
}

culvert_status_t save_text(const char *path, bool replace, const char *text)
{
    draft_t draft;
    culvert_status_t status = write_draft(path, text, &draft);
    if (status != CULVERT_OK) {
        return status;
    }
    if (replace ? rename(draft.path, path) != 0 : !put_if_absent(draft.path, path)) {
        status = cannot_write(path);
    }
    unlink(draft.path);
    return status;
}
