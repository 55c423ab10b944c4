/* Numbers and sizes as people type and read them. */
#ifndef CULVERT_BASE_QUANTITY_H
#define CULVERT_BASE_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char text[24];
} culvert_bytes_text_t;

bool culvert_parse_number(const char *text, uint64_t *value);
/* 65536, 64k, 64K, 64KB and "64 KiB" are the same: suffixes are powers of 1,024. */
bool culvert_parse_bytes(const char *text, uint64_t *value);
culvert_bytes_text_t culvert_format_bytes(uint64_t bytes);

#endif
