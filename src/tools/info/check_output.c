/* The result of --check, for people and for programs. docs/info.md lists the keys. */
#include "tools/info/check.h"

#include "base/json.h"
#include "base/quantity.h"
#include "base/util.h"
#include "tools/info/text.h"

#include <string.h>

#define LABEL_WIDTH 9
#define NAME_WIDTH 13
#define LETTER_WIDTH 4
#define LINK_WIDTH 8
#define MATRIX_WIDTH (TEXT_WIDTH - 2 - LABEL_WIDTH)

static const char *const letters[CULVERT_PATH_COUNT + 1] = {
    [CULVERT_PATH_LOCAL] = "l",         [CULVERT_PATH_EAGER] = "e",
    [CULVERT_PATH_HOST] = "h",          [CULVERT_PATH_IPC] = "i",
    [CULVERT_PATH_IPC_BOUNCE] = "ib",   [CULVERT_PATH_RDMA_DMABUF] = "rd",
    [CULVERT_PATH_RDMA_PEERMEM] = "rp", [CULVERT_PATH_RDMA_BOUNCE] = "rb",
    [CULVERT_PATH_STAGED] = "s",        [CULVERT_PATH_COUNT] = "?"};

static bool has_room_for_names(const check_t *check)
{
    return check->ranks * NAME_WIDTH <= MATRIX_WIDTH;
}

static const char *path_of(const delivery_t *delivery)
{
    return delivery->path < CULVERT_PATH_COUNT ? culvert_path_name(delivery->path) : NULL;
}

static const char *cell_of(const delivery_t *delivery, bool named)
{
    if (!delivery->sent) {
        return "-";
    }
    if (!delivery->correct) {
        return named ? "WRONG" : "X";
    }
    return named && path_of(delivery) != NULL ? path_of(delivery) : letters[delivery->path];
}

typedef void add_cell_t(row_t *row, const check_t *check, memory_kind_t kind, int sender,
                        int receiver);

static void add_delivery(row_t *row, const check_t *check, memory_kind_t kind, int sender,
                         int receiver)
{
    const bool named = has_room_for_names(check);
    row_add(row, named ? NAME_WIDTH : LETTER_WIDTH, "%s",
            cell_of(check_delivery(check, kind, sender, receiver), named));
}

static const link_t *link_of(const check_t *check, int sender, int receiver)
{
    return &check->links[(size_t)receiver * check->ranks + sender];
}

static void add_link(row_t *row, const check_t *check, memory_kind_t kind, int sender, int receiver)
{
    (void)kind;
    const link_t *link = link_of(check, sender, receiver);
    const double gigabytes = link->bytes_per_second / 1e9;
    if (gigabytes > 0) {
        row_add(row, LINK_WIDTH, "%.*f %s", gigabytes < 10, gigabytes, letters[link->path]);
    } else {
        row_add(row, LINK_WIDTH, "-");
    }
}

static void print_matrix(const check_t *check, memory_kind_t kind, add_cell_t *add_cell, int width,
                         FILE *stream)
{
    row_t row = {0};
    for (int first = 0; first < check->ranks; first += MATRIX_WIDTH / width) {
        const int end = (int)culvert_min(first + MATRIX_WIDTH / width, check->ranks);
        row_add(&row, LABEL_WIDTH, "from\\to");
        for (int receiver = first; receiver < end; receiver++) {
            row_add(&row, width, "%d", receiver);
        }
        row_print(&row, stream);
        for (int sender = 0; sender < check->ranks; sender++) {
            row_add(&row, LABEL_WIDTH, "%d", sender);
            for (int receiver = first; receiver < end; receiver++) {
                add_cell(&row, check, kind, sender, receiver);
            }
            row_print(&row, stream);
        }
    }
}

/* Returns whether any was measured. */
static bool print_links(const check_t *check, FILE *stream)
{
    bool any = false;
    for (size_t i = 0; i < (size_t)check->ranks * check->ranks; i++) {
        any |= check->links[i].bytes_per_second > 0;
    }
    if (any) {
        fputc('\n', stream);
        print_wrapped(stream, "",
                      "GB/s and path between the ranks' GPUs, for %s while every rank sends",
                      culvert_format_bytes(LINK_BYTES).text);
        print_matrix(check, MEMORY_DEVICE, add_link, LINK_WIDTH, stream);
    }
    return any;
}

static bool went_alike(const check_t *check, memory_kind_t one, memory_kind_t other)
{
    bool alike = true;
    for (int rank = 0; alike && rank < check->ranks; rank++) {
        alike = memcmp(check_delivery(check, one, 0, rank), check_delivery(check, other, 0, rank),
                       check->ranks * sizeof(delivery_t)) == 0 &&
                strcmp(check->members[rank].lacks[one], check->members[rank].lacks[other]) == 0;
    }
    return alike;
}

/* Returns whether any rank has the kind. */
static bool print_lack(const check_t *check, memory_kind_t kind, FILE *stream)
{
    int lacking = 0;
    int first = 0;
    for (int rank = check->ranks - 1; rank >= 0; rank--) {
        if (check->members[rank].lacks[kind][0] != '\0') {
            lacking++;
            first = rank;
        }
    }
    if (lacking > 0) {
        print_wrapped(stream, "  ", "not available on %d of %d ranks (rank %d: %s)", lacking,
                      check->ranks, first, check->members[first].lacks[kind]);
    }
    return lacking < check->ranks;
}

/* Kinds that went alike share a matrix, which is printed for the first of them. */
static void print_kind(const check_t *check, memory_kind_t kind, FILE *stream)
{
    char names[256] = "";
    for (memory_kind_t other = 0; other < MEMORY_KIND_COUNT; other++) {
        if (went_alike(check, kind, other)) {
            if (other < kind) {
                return;
            }
            const size_t used = strlen(names);
            snprintf(names + used, sizeof names - used, "%s%s", used > 0 ? ", " : "",
                     memory_kind_name(other));
        }
    }
    fputc('\n', stream);
    print_wrapped(stream, "Memory: ", "%s", names);
    if (print_lack(check, kind, stream)) {
        print_matrix(check, kind, add_delivery,
                     has_room_for_names(check) ? NAME_WIDTH : LETTER_WIDTH, stream);
    }
}

static void print_legend(FILE *stream)
{
    char legend[256] = "";
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        const size_t used = strlen(legend);
        snprintf(legend + used, sizeof legend - used, "%s=%s, ", letters[path],
                 culvert_path_name(path));
    }
    fputc('\n', stream);
    print_wrapped(stream, "", "%sX=wrong data", legend);
}

void check_print_text(const check_t *check, FILE *stream)
{
    row_t row = {0};
    print_wrapped(stream, "", "The paths that %s took between %d rank%s, in each kind of memory",
                  culvert_format_bytes(CHECK_BYTES).text, check->ranks,
                  check->ranks > 1 ? "s" : "");
    fputs("  rank     GPU               node\n", stream);
    for (int rank = 0; rank < check->ranks; rank++) {
        const member_t *member = &check->members[rank];
        row_add(&row, LABEL_WIDTH, "%d", rank);
        row_add(&row, 18, "%s", member->gpu[0] != '\0' ? member->gpu : "none");
        row_add(&row, 0, "%s", member->node);
        row_print(&row, stream);
    }
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        print_kind(check, kind, stream);
    }
    if (print_links(check, stream) || !has_room_for_names(check)) {
        print_legend(stream);
    }
    if (check->wrong == 0) {
        fprintf(stream, "\nThe data of all %d messages was right.\n", check->sent);
    } else {
        fprintf(stream, "\nThe data of %d of %d messages was WRONG.\n", check->wrong, check->sent);
    }
}

static void write_member(culvert_json_t *json, const member_t *member, int rank)
{
    culvert_json_object(json, NULL);
    culvert_json_number(json, "rank", rank);
    culvert_json_string(json, "node", member->node);
    culvert_json_string(json, "gpu_bus_id", member->gpu[0] != '\0' ? member->gpu : NULL);
    culvert_json_object(json, "unavailable");
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        if (member->lacks[kind][0] != '\0') {
            culvert_json_string(json, memory_kind_name(kind), member->lacks[kind]);
        }
    }
    culvert_json_end(json);
    culvert_json_end(json);
}

static void write_messages(culvert_json_t *json, const check_t *check, memory_kind_t kind,
                           int sender)
{
    for (int receiver = 0; receiver < check->ranks; receiver++) {
        const delivery_t *delivery = check_delivery(check, kind, sender, receiver);
        if (delivery->sent) {
            culvert_json_object(json, NULL);
            culvert_json_string(json, "memory", memory_kind_name(kind));
            culvert_json_number(json, "from", sender);
            culvert_json_number(json, "to", receiver);
            culvert_json_string(json, "path", path_of(delivery));
            culvert_json_boolean(json, "correct", delivery->correct);
            culvert_json_end(json);
        }
    }
}

static void write_links(culvert_json_t *json, const check_t *check, int sender)
{
    for (int receiver = 0; receiver < check->ranks; receiver++) {
        const link_t *link = link_of(check, sender, receiver);
        if (link->bytes_per_second > 0) {
            culvert_json_object(json, NULL);
            culvert_json_number(json, "from", sender);
            culvert_json_number(json, "to", receiver);
            culvert_json_string(json, "path",
                                link->path < CULVERT_PATH_COUNT ? culvert_path_name(link->path)
                                                                : NULL);
            culvert_json_number(json, "bytes_per_second", (uint64_t)link->bytes_per_second);
            culvert_json_end(json);
        }
    }
}

void check_print_json(const check_t *check, FILE *stream)
{
    culvert_json_t json = {.stream = stream};
    culvert_json_object(&json, NULL);
    culvert_json_number(&json, "format", INFO_FORMAT);
    culvert_json_string(&json, "culvert", PACKAGE_VERSION);
    culvert_json_boolean(&json, "correct", check->wrong == 0);
    culvert_json_number(&json, "message_bytes", CHECK_BYTES);
    culvert_json_array(&json, "ranks");
    for (int rank = 0; rank < check->ranks; rank++) {
        write_member(&json, &check->members[rank], rank);
    }
    culvert_json_end(&json);
    culvert_json_array(&json, "messages");
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        for (int sender = 0; sender < check->ranks; sender++) {
            write_messages(&json, check, kind, sender);
        }
    }
    culvert_json_end(&json);
    culvert_json_array(&json, "links");
    for (int sender = 0; sender < check->ranks; sender++) {
        write_links(&json, check, sender);
    }
    culvert_json_end(&json);
    culvert_json_end(&json);
}
