#include "harness.h"

static size_t lead_of(const buffer_t *buffer)
{
    return (size_t)(buffer->data - buffer->allocation.own.data);
}

buffer_t buffer_create(memory_kind_t kind, size_t bytes, size_t offset)
{
    buffer_t buffer = {.allocation =
                           shared_allocation_create(kind, offset + bytes + GUARD_BYTES, WORLD),
                       .kind = kind,
                       .bytes = bytes};
    buffer.data = buffer.allocation.own.data + offset;
    return buffer;
}

void await_owner(const buffer_t *buffer)
{
    const unsigned long long before = counter("pml_culvert_owners_found");
    const bool sought = buffer->kind == MEMORY_IMPORTED && parameter("owner_search") > 0;
    const double deadline = MPI_Wtime() + 20;
    for (int waiting = 1; waiting;) {
        char byte = 0;
        CHECK(MPI_Wtime() < deadline);
        if (sought) {
            MPI_Sendrecv(buffer->data, 1, MPI_CHAR, 0, 0, &byte, 1, MPI_CHAR, 0, 0, MPI_COMM_SELF,
                         MPI_STATUS_IGNORE);
        }
        waiting = sought && counter("pml_culvert_owners_found") == before;
        MPI_Allreduce(MPI_IN_PLACE, &waiting, 1, MPI_INT, MPI_LOR, WORLD);
    }
}

buffer_t local_buffer(memory_kind_t kind, size_t bytes)
{
    buffer_t buffer = {.allocation.own = allocation_create(kind, 104 + bytes + GUARD_BYTES),
                       .kind = kind,
                       .bytes = bytes};
    buffer.data = buffer.allocation.own.data + 104;
    return buffer;
}

buffer_t buffer_within(const allocation_t *memory, size_t start, size_t bytes, size_t offset)
{
    const allocation_t part = {
        .kind = memory->kind, .data = memory->data + start, .bytes = offset + bytes + GUARD_BYTES};
    CHECK(start + part.bytes <= memory->bytes);
    return (buffer_t){
        .allocation.own = part, .kind = part.kind, .data = part.data + offset, .bytes = bytes};
}

void buffer_free(buffer_t *buffer)
{
    if (buffer->allocation.comm != NULL) {
        shared_allocation_free(&buffer->allocation);
    } else {
        allocation_free(&buffer->allocation.own);
    }
}

/* What the allocation should hold, up to the end of the guard that follows the data. */
static unsigned char *image(const buffer_t *buffer, const void *data, size_t bytes, size_t *length)
{
    CHECK(bytes <= buffer->bytes);
    *length = bytes > 0 ? lead_of(buffer) + bytes + GUARD_BYTES : buffer->allocation.own.bytes;
    unsigned char *whole = checked_malloc(*length);
    memset(whole, GUARD_BYTE, *length);
    if (bytes > 0) {
        memcpy(whole + lead_of(buffer), data, bytes);
    }
    return whole;
}

void buffer_write(const buffer_t *buffer, const void *data, size_t bytes)
{
    size_t length = 0;
    unsigned char *whole = image(buffer, data, bytes, &length);
    memory_copy(buffer->allocation.own.data, whole, length, buffer->kind);
    free(whole);
}

void buffer_expect(const buffer_t *buffer, const void *data, size_t bytes)
{
    size_t length = 0;
    unsigned char *expected = image(buffer, data, bytes, &length);
    unsigned char *actual = checked_malloc(length);
    memory_copy(actual, buffer->allocation.own.data, length, buffer->kind);
    for (size_t i = memcmp(actual, expected, length) != 0 ? 0 : length; i < length; i++) {
        if (actual[i] != expected[i]) {
            tool_abort("rank %d: byte %td of %zu in %s memory is 0x%02x, not 0x%02x (%s)", rank,
                       (ptrdiff_t)(i - lead_of(buffer)), bytes, memory_kind_name(buffer->kind),
                       actual[i], expected[i], situation);
        }
    }
    free(actual);
    free(expected);
}

unsigned char *pattern(size_t bytes, uint64_t seed)
{
    unsigned char *data = checked_malloc(bytes + sizeof seed);
    for (size_t i = 0; i < bytes; i += sizeof seed) {
        const uint64_t word = next_random(&seed);
        memcpy(data + i, &word, sizeof word);
    }
    return data;
}

void buffer_fill(const buffer_t *buffer, size_t bytes, uint64_t seed)
{
    unsigned char *data = pattern(bytes, seed);
    buffer_write(buffer, data, bytes);
    free(data);
}

void buffer_check(const buffer_t *buffer, size_t bytes, uint64_t seed)
{
    unsigned char *data = pattern(bytes, seed);
    buffer_expect(buffer, data, bytes);
    free(data);
}

static int *progression(size_t count, int first, int step)
{
    int *values = checked_malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = first + (int)i * step;
    }
    return values;
}

void buffer_fill_ints(const buffer_t *buffer, size_t count, int first, int step)
{
    int *values = progression(count, first, step);
    buffer_write(buffer, values, count * sizeof *values);
    free(values);
}

void buffer_check_ints(const buffer_t *buffer, size_t count, int first, int step)
{
    int *values = progression(count, first, step);
    buffer_expect(buffer, values, count * sizeof *values);
    free(values);
}
