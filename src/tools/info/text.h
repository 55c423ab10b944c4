/* Text for a terminal of 80 columns. */
#ifndef CULVERT_INFO_TEXT_H
#define CULVERT_INFO_TEXT_H

#include <stdio.h>

#define TEXT_WIDTH 79

/* Breaks lines between words. The first begins with `lead`, and the others with as many spaces. */
void print_wrapped(FILE *stream, const char *lead, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* One line of a table. It starts as zeros. */
typedef struct {
    char text[256];
    int end; /* of the last column */
} row_t;

/* A text that is too long for its column moves the others. */
void row_add(row_t *row, int width, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Leaves the row empty. */
void row_print(row_t *row, FILE *stream);

#endif
