/* Finds the functions that the shim stands in front of. */
#include "shim/shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const shim_services_t *culvert_shim_services;

/* AddressSanitizer would refuse to start a program in which another library precedes it. That is to
 * protect malloc and its like, which the shim leaves alone. */
SHIM_EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

static const void *library_of(const void *symbol)
{
    Dl_info place;
    return dladdr(symbol, &place) != 0 ? place.dli_fbase : NULL;
}

static const void *own_library(void)
{
    return library_of(own_library);
}

typedef struct {
    uintptr_t shim;
    bool is_past_shim;
    size_t to_skip;
    char path[PATH_MAX];
} search_t;

static int name_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    search_t *search = argument;
    if (search->is_past_shim && search->to_skip-- == 0) {
        snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
        return 1;
    }
    search->is_past_shim |= library->dlpi_addr == search->shim;
    return 0;
}

/* RTLD_NEXT does not see a library that was opened with RTLD_LOCAL, as Python's modules are. Each
 * is opened outside dl_iterate_phdr, which holds one of the loader's locks. */
static void *find_among_local_libraries(const char *name)
{
    for (size_t index = 0;; index++) {
        search_t search = {.shim = (uintptr_t)own_library(), .to_skip = index};
        if (dl_iterate_phdr(name_library, &search) == 0) {
            return NULL;
        }
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        void *symbol = library != NULL ? dlsym(library, name) : NULL;
        if (symbol != NULL && library_of(symbol) != own_library()) {
            /* It stays open, since the address is kept. */
            return symbol;
        }
        if (library != NULL) {
            dlclose(library);
        }
    }
}

void *shim_find(const char *name)
{
    void *symbol = dlsym(RTLD_NEXT, name);
    return symbol != NULL ? symbol : find_among_local_libraries(name);
}

void *shim_require(const char *name)
{
    void *symbol = shim_find(name);
    if (symbol == NULL) {
        dprintf(STDERR_FILENO,
                "culvert: %s was called, but no library after libculvert_shim.so defines it. Run "
                "this program without the shim.\n",
                name);
        abort();
    }
    return symbol;
}

void *shim_find_entry(const char *name, const char *profiling_name, void *own)
{
    void *next = shim_require(name);
    const void *real = shim_find(profiling_name);
    return real != NULL && library_of(real) == library_of(next) ? own : next;
}
