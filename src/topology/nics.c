#include "topology/nics.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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
static bool read_line(const culvert_nic_t *nic, const char *folder, const char *name, char *text,
                      int capacity)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/ports/%s/%s", folder, nic->device,
             strrchr(nic->name, ':') + 1, name);
    FILE *file = fopen(path, "re");
    const bool found = file != NULL && fgets(text, capacity, file) != NULL;
    text[found ? strcspn(text, "\n") : 0] = '\0';
    if (file != NULL) {
        fclose(file);
    }
    return found;
}

bool culvert_nic_find_gid(const culvert_nic_t *nic, const char *folder, int first,
                          culvert_gid_t *gid)
{
    for (gid->index = first; gid->index < MOST_GIDS; gid->index++) {
        char name[32];
        char *address = gid->address;
        snprintf(name, sizeof name, "gids/%d", gid->index);
        /* The lower half, which names the interface, is zero in an unused entry. */
        if (read_line(nic, folder, name, address, sizeof gid->address) && strlen(address) > 20 &&
            address[20 + strspn(address + 20, "0:")] != '\0') {
            snprintf(name, sizeof name, "gid_attrs/types/%d", gid->index);
            read_line(nic, folder, name, gid->type, sizeof gid->type);
            return true;
        }
    }
    return false;
}

static void diagnose(culvert_nic_t *nic, const char *name, const char *folder)
{
    char numbered[sizeof nic->state];
    culvert_gid_t gid;
    read_line(nic, folder, "state", numbered, sizeof numbered);
    read_line(nic, folder, "link_layer", nic->link_layer, sizeof nic->link_layer);
    char rate[32];
    read_line(nic, folder, "rate", rate, sizeof rate);
    nic->gigabits = strtod(rate, NULL);
    const char *state = numbered + strspn(numbered, "0123456789: ");
    const bool ethernet = strcmp(nic->link_layer, "Ethernet") == 0;
    snprintf(nic->state, sizeof nic->state, "%s", state);
    nic->problem[0] = '\0';
    if (strstr(state, "ACTIVE") == NULL) {
        snprintf(nic->problem, sizeof nic->problem, "the port %s is %s. %s", name, state,
                 ethernet ? "Check its cable, and bring its network interface up"
                          : "Check its cable, and that a subnet manager runs");
    } else if (!culvert_nic_find_gid(nic, folder, 0, &gid)) {
        /* On Ethernet, a GID comes from an address of the port's network interface. */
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
            diagnose(nic, name, folder);
            nics->count++;
        }
    }
    globfree(&ports);
}

const char *culvert_nics_first_usable(const culvert_nics_t *nics)
{
    for (int i = 0; i < nics->count; i++) {
        if (nics->nics[i].problem[0] == '\0') {
            return nics->nics[i].name;
        }
    }
    return NULL;
}
