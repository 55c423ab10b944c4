/*
 * A file in memory that other processes of the same user on the node can map. They open it through
 * /proc, so its owner need not answer, and a killed process leaves nothing behind.
 */
#ifndef CULVERT_BASE_SHARED_FILE_H
#define CULVERT_BASE_SHARED_FILE_H

#include <stdbool.h>
#include <stdint.h>

/* It crosses the wire. All zeros is no file. */
typedef struct {
    uint64_t bytes;
    uint64_t inode;
    int32_t process;
    int32_t descriptor; /* in that process */
} culvert_shared_file_t;

/* The largest that this process can afford to make or map. */
uint64_t culvert_shared_file_limit(void);
/* It starts as zeros, which take no memory. */
bool culvert_shared_file_create(culvert_shared_file_t *file, const char *name, uint64_t bytes);
/* For its owner. Mappings of it stay. */
void culvert_shared_file_close(culvert_shared_file_t *file);
/* For any process. NULL if that fails. The caller ends it with munmap. */
void *culvert_shared_file_map(const culvert_shared_file_t *file, uint64_t offset, uint64_t bytes);

#endif
