#include "memory/residency.h"

#include <fcntl.h>
#include <unistd.h>

#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define MOST_PAGES_AT_ONCE 512

/* The driver does not tell, but the process's page tables do. mincore would be quicker, but it says
 * that all is present where it may not or cannot look. */
static int page_map(void)
{
    static int file = -1;
    static bool tried;
    if (!tried) {
        tried = true;
        file = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    }
    return file;
}

/* It starts with one page, which settles it for a buffer on the GPU. */
static bool are_present(uint64_t page, uint64_t end)
{
    uint64_t entries[MOST_PAGES_AT_ONCE];
    for (uint64_t count = 1; page < end; count = culvert_min(end - page, MOST_PAGES_AT_ONCE)) {
        const size_t bytes = count * sizeof *entries;
        if (pread(page_map(), entries, bytes, (off_t)(page * sizeof *entries)) != (ssize_t)bytes) {
            return false;
        }
        for (uint64_t i = 0; i < count; i++) {
            if (!(entries[i] & PAGE_IS_PRESENT)) {
                return false;
            }
        }
        page += count;
    }
    return true;
}

CULVERT_APART bool culvert_managed_is_on_host(const culvert_buffer_t *buffer)
{
    const uint64_t page_bytes = (uint64_t)getpagesize();
    uintptr_t low = 0;
    uintptr_t high = 0;
    return buffer->gpu->shares_managed && buffer->bytes > 0 &&
           culvert_view_span(buffer->view, buffer->bytes, &low, &high) &&
           high - buffer->allocation <= buffer->allocation_bytes &&
           are_present(low / page_bytes, culvert_divide_up(high, page_bytes));
}
