#include "topology/nics.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define MOST_GIDS 256

static bool has_word(const char *list, const char *word, size_t length)
{
    for (; *list != '\0'; list += *list == ',') {
        const size_t each = strcspn(list, ",");
        if (each == length && strncmp(list, word, length) == 0) {
            return true;
        }
        list += each;
    }
    return false;
}

bool culvert_list_allows(const char *list, const char *names)
{
    if (list == NULL || has_word(list, "all", strlen("all"))) {
        return true;
    }
    const bool excludes = *list == '^';
    for (; *names != '\0'; names += *names == ',') {
        const size_t length = strcspn(names, ",");
        if (has_word(list + excludes, names, length)) {
            return !excludes;
        }
        names += length;
    }
    return excludes;
}

/* False, and an empty text, if it cannot be read. */
static bool read_line(const char *port, const char *name, char *text, int capacity)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", port, name);
    FILE *file = fopen(path, "re");
    const bool found = file != NULL && fgets(text, capacity, file) != NULL;
    text[found ? strcspn(text, "\n") : 0] = '\0';
    if (file != NULL) {
        fclose(file);
    }
    return found;
}

/* On Ethernet, a GID comes from an address of the port's network interface. */
static bool has_gid(const char *port)
{
    for (int index = 0; index < MOST_GIDS; index++) {
        char name[32];
        char gid[64];
        snprintf(name, sizeof name, "gids/%d", index);
        /* The lower half, which names the interface, is zero in an unused entry. */
        if (read_line(port, name, gid, sizeof gid) && strlen(gid) > 20 &&
            gid[20 + strspn(gid + 20, "0:")] != '\0') {
            return true;
        }
    }
    return false;
}

static void diagnose(culvert_nic_t *nic, const char *name, const char *port)
{
    char state[32];
    read_line(port, "state", state, sizeof state);
    read_line(port, "link_layer", nic->link_layer, sizeof nic->link_layer);
    const bool ethernet = strcmp(nic->link_layer, "Ethernet") == 0;
    nic->problem[0] = '\0';
    if (strstr(state, "ACTIVE") == NULL) {
        snprintf(nic->problem, sizeof nic->problem, "the port %s is %s. %s", name,
                 state + strspn(state, "0123456789: "),
                 ethernet ? "Check its cable, and bring its network interface up"
                          : "Check its cable, and that a subnet manager runs");
    } else if (!has_gid(port)) {
        snprintf(nic->problem, sizeof nic->problem, "the port %s has no usable GID. %s", name,
                 ethernet ? "Give its network interface an IP address"
                          : "Check that a subnet manager runs");
    }
}

void culvert_nics_find(culvert_nics_t *nics, const char *folder, const char *allowed)
{
    char pattern[PATH_MAX];
    glob_t ports;
    nics->count = 0;
    snprintf(pattern, sizeof pattern, "%s/*/ports/*", folder);
    if (glob(pattern, 0, NULL, &ports) != 0) {
        return;
    }
    for (size_t i = 0; i < ports.gl_pathc && nics->count < CULVERT_MAX_NICS; i++) {
        culvert_nic_t *nic = &nics->nics[nics->count];
        const char *device = ports.gl_pathv[i] + strlen(folder) + 1;
        const int length = (int)strcspn(device, "/");
        char name[sizeof nic->name];
        char names[sizeof nic->name + sizeof nic->device];
        snprintf(nic->device, sizeof nic->device, "%.*s", length, device);
        snprintf(name, sizeof name, "%s:%.4s", nic->device, strrchr(device, '/') + 1);
        snprintf(names, sizeof names, "%s,%s", name, nic->device);
        memcpy(nic->name, name, sizeof name);
        if (culvert_list_allows(allowed, names)) {
            diagnose(nic, name, ports.gl_pathv[i]);
            nics->count++;
        }
    }
    globfree(&ports);
}
