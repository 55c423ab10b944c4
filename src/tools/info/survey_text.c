/* The survey for people. Each "no" refers to a note with its cause and cure. */
#include "tools/info/survey.h"

#include "base/quantity.h"
#include "tools/info/text.h"

#include <stdlib.h>
#include <string.h>

#define GPUS_IN_A_ROW 8

typedef struct {
    FILE *stream;
    const survey_t *survey;
    const finding_t **notes; /* no two say the same */
    int note_count;
} page_t;

typedef struct {
    char text[32];
} cell_t;

static const char *word(answer_t answer)
{
    return answer == ANSWER_YES ? "yes" : answer == ANSWER_NO ? "no" : "-";
}

/* " [3]", or nothing if all is well. */
static cell_t reference(page_t *page, const finding_t *finding)
{
    cell_t cell = {""};
    if (finding->cause[0] == '\0') {
        return cell;
    }
    int index = 0;
    while (index < page->note_count && (strcmp(page->notes[index]->cause, finding->cause) != 0 ||
                                        strcmp(page->notes[index]->cure, finding->cure) != 0)) {
        index++;
    }
    if (index == page->note_count) {
        page->notes[page->note_count++] = finding;
    }
    snprintf(cell.text, sizeof cell.text, " [%d]", index + 1);
    return cell;
}

static void add_finding(page_t *page, row_t *row, const finding_t *finding)
{
    row_add(row, 12, "%s/%s%s", word(finding->claimed), word(finding->works),
            reference(page, finding).text);
}

static void print_package(page_t *page, const char *name, const package_t *package)
{
    const bool works = package->usable.works == ANSWER_YES;
    print_wrapped(page->stream, name, "%s%s%s%s", package->version[0] ? package->version : "none",
                  package->has_cuda == ANSWER_UNKNOWN ? ""
                  : package->has_cuda == ANSWER_YES   ? ", with CUDA"
                                                      : ", without CUDA",
                  works || !package->version[0] ? "" : ", not usable",
                  reference(page, &package->usable).text);
    if (package->library != NULL) {
        print_wrapped(page->stream, "               ", "%s", package->library);
    }
}

static void print_software(page_t *page)
{
    const survey_t *survey = page->survey;
    fputs("\nSoftware\n", page->stream);
    print_package(page, "  Open MPI     ", &survey->open_mpi);
    print_package(page, "  UCX          ", &survey->ucx);
    print_package(page, "  CUDA driver  ", &survey->driver);
    const char *lead = "  parameters   ";
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        if (survey->settings[i] != NULL) {
            print_wrapped(page->stream, lead, "%s_culvert_%s = %s",
                          culvert_parameter_table[i].framework, culvert_parameter_table[i].name,
                          survey->settings[i]);
            lead = "               ";
        }
    }
}

static void print_gpus(page_t *page)
{
    const survey_t *survey = page->survey;
    const capability_t columns = survey->gpu_count > 1 ? CAPABILITY_COUNT : CAPABILITY_PEERS;
#define CAPABILITY_HEADING(enumerator, heading, key) heading,
    static const char *const headings[] = {CAPABILITIES(CAPABILITY_HEADING)};
    row_t row = {0};
    fputs("\nGPUs\n", page->stream);
    for (int i = 0; i < survey->gpu_count; i++) {
        const gpu_survey_t *gpu = &survey->gpus[i];
        row_add(&row, 5, "%d", i);
        row_add(&row, 0, "%s, %s, at %s%s%s", gpu->name,
                culvert_format_bytes(gpu->memory_bytes).text,
                gpu->bus_id[0] != '\0' ? gpu->bus_id : "an unknown place",
                gpu->usable.works == ANSWER_YES ? "" : ", not usable",
                reference(page, &gpu->usable).text);
        row_print(&row, page->stream);
    }
    fputs("\nWhat each GPU can share (claimed/tried)\n", page->stream);
    row_add(&row, 5, "GPU");
    for (capability_t column = 0; column < columns; column++) {
        row_add(&row, 12, "%s", headings[column]);
    }
    row_print(&row, page->stream);
    for (int i = 0; i < survey->gpu_count; i++) {
        row_add(&row, 5, "%d", i);
        for (capability_t column = 0; column < columns; column++) {
            add_finding(page, &row, &survey->gpus[i].capabilities[column]);
        }
        row_print(&row, page->stream);
    }
}

static void print_gids(const page_t *page, const culvert_nic_t *nic, const nic_survey_t *port)
{
    row_t row = {0};
    for (const culvert_gid_t *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        row_add(&row, 15, "%s", nic->name);
        row_add(&row, 5, "%d", gid->index);
        row_add(&row, 12, "%s", gid->type[0] != '\0' ? gid->type : "-");
        row_add(&row, 0, "%s", gid->address);
        row_print(&row, page->stream);
    }
}

static void print_nics(page_t *page)
{
    const survey_t *survey = page->survey;
    row_t row = {0};
    fputs("\nRDMA ports, and how they register GPU memory (claimed/tried)\n"
          "  port           link layer  state   GIDs  usable      dma-buf     peer memory\n",
          page->stream);
    for (int i = 0; i < survey->nics.count; i++) {
        const culvert_nic_t *nic = &survey->nics.nics[i];
        const nic_survey_t *port = &survey->ports[i];
        row_add(&row, 15, "%s", nic->name);
        row_add(&row, 12, "%s", nic->link_layer);
        row_add(&row, 8, "%s", nic->state);
        row_add(&row, 6, "%d", port->gid_count);
        add_finding(page, &row, &port->usable);
        add_finding(page, &row, &port->dmabuf);
        add_finding(page, &row, &port->peer_memory);
        row_print(&row, page->stream);
    }
    fputs("\n  port           GID  type        address\n", page->stream);
    for (int i = 0; i < survey->nics.count; i++) {
        print_gids(page, &survey->nics.nics[i], &survey->ports[i]);
    }
}

static void print_distances(const page_t *page, int first, int end)
{
    const survey_t *survey = page->survey;
    row_t row = {0};
    row_add(&row, 13, "port");
    for (int gpu = first; gpu < end; gpu++) {
        row_add(&row, 8, "GPU %d", gpu);
    }
    row_print(&row, page->stream);
    for (int nic = 0; nic < survey->nics.count; nic++) {
        row_add(&row, 13, "%s", survey->nics.nics[nic].name);
        for (const gpu_survey_t *gpu = survey->gpus + first; gpu < survey->gpus + end; gpu++) {
            const char *name = distance_name(gpu->distances[nic]);
            row_add(&row, 8, "%s%s", name != NULL ? name : "unknown",
                    gpu->chosen_nics >> nic & 1 ? "*" : "");
        }
        row_print(&row, page->stream);
    }
}

static bool have_same_routes(const gpu_survey_t *one, const gpu_survey_t *other)
{
    return one->usable.works == other->usable.works &&
           memcmp(one->routes, other->routes, sizeof one->routes) == 0 &&
           strcmp(one->gpudirect.cause, other->gpudirect.cause) == 0;
}

static void print_ipc_question(page_t *page, const gpu_survey_t *gpu)
{
    const culvert_route_t *routes = gpu->routes[SCENARIO_WITHOUT_IPC];
    if (is_rdma(&routes[OTHER_NODE])) {
        print_wrapped(page->stream, "  ",
                      "With IPC off, GPUDirect RDMA is still used between nodes. Within a node the "
                      "path is %s.",
                      culvert_path_name(routes[SAME_NODE].path));
    } else {
        print_wrapped(page->stream, "  ", "With IPC off, GPUDirect RDMA is not used%s.%s",
                      reference(page, &gpu->gpudirect).text,
                      page->survey->allows_gpudirect_without_ipc
                          ? " IPC is not the cause: pml_culvert_paths would allow it."
                          : "");
    }
}

static void print_routes(page_t *page, int first, int last)
{
#define SCENARIO_HEADING(enumerator, heading, key) heading,
    static const char *const headings[] = {SCENARIOS(SCENARIO_HEADING)};
    const gpu_survey_t *gpu = &page->survey->gpus[first];
    row_t row = {0};
    fprintf(page->stream,
            first == last ? "\nPaths of a large message from GPU %d\n"
                          : "\nPaths of a large message from GPUs %d to %d\n",
            first, last);
    fputs("  both buffers are          within the node  to a node like this\n", page->stream);
    for (scenario_t scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        row_add(&row, 26, "%s", headings[scenario]);
        for (place_t place = 0; place < PLACE_COUNT; place++) {
            row_add(&row, 17, "%s", culvert_path_name(gpu->routes[scenario][place].path));
        }
        row_print(&row, page->stream);
    }
    print_ipc_question(page, gpu);
}

static void print_all_routes(page_t *page)
{
    const survey_t *survey = page->survey;
    for (int first = 0, last = 0; first < survey->gpu_count; first = ++last) {
        while (last + 1 < survey->gpu_count &&
               have_same_routes(&survey->gpus[first], &survey->gpus[last + 1])) {
            last++;
        }
        if (survey->gpus[first].usable.works == ANSWER_YES) {
            print_routes(page, first, last);
        }
    }
}

/* `offset` is that of a finding in each GPU's survey. */
static void print_verdict(page_t *page, const char *lead, size_t offset)
{
    const survey_t *survey = page->survey;
    const finding_t *failure = &survey->driver.usable;
    int working = 0;
    for (int i = survey->gpu_count - 1; i >= 0; i--) {
        const gpu_survey_t *gpu = &survey->gpus[i];
        const finding_t *finding = gpu->usable.works == ANSWER_YES
                                       ? (const finding_t *)((const char *)gpu + offset)
                                       : &gpu->usable;
        working += finding->works == ANSWER_YES;
        failure = finding->works == ANSWER_YES ? failure : finding;
    }
    if (working > 0 && working < survey->gpu_count) {
        print_wrapped(page->stream, lead, "on %d of %d GPUs%s", working, survey->gpu_count,
                      reference(page, failure).text);
    } else {
        print_wrapped(page->stream, lead, "%s%s", working > 0 ? "yes" : "no",
                      reference(page, failure).text);
    }
}

static void print_notes(const page_t *page)
{
    fputs(page->note_count > 0 ? "\nCauses and cures\n" : "", page->stream);
    for (int i = 0; i < page->note_count; i++) {
        char lead[24];
        snprintf(lead, sizeof lead, i < 9 ? "  [%d]  " : "  [%d] ", i + 1);
        print_wrapped(page->stream, lead, "%s.", page->notes[i]->cause);
        print_wrapped(page->stream, "       cure: ", "%s.", page->notes[i]->cure);
    }
}

void survey_print_text(const survey_t *survey, FILE *stream)
{
    /* No survey holds more findings than would fill it. */
    const size_t most_notes =
        (sizeof *survey + survey->gpu_count * sizeof *survey->gpus) / sizeof(finding_t);
    page_t page = {stream, survey, tool_allocate(most_notes * sizeof(finding_t *)), 0};
    print_wrapped(stream, "", "Culvert %s on %s", PACKAGE_VERSION, survey->core.log.node);
    print_verdict(&page, "  CUDA IPC        ",
                  offsetof(gpu_survey_t, capabilities[CAPABILITY_IPC]));
    print_verdict(&page, "  GPUDirect RDMA  ", offsetof(gpu_survey_t, gpudirect));
    print_wrapped(stream, "  RDMA network    ", "%s%s", word(survey->rdma.works),
                  reference(&page, &survey->rdma).text);
    print_software(&page);
    if (survey->gpu_count > 0) {
        print_gpus(&page);
    }
    if (survey->nics.count > 0) {
        print_nics(&page);
    }
    for (int first = 0; survey->nics.count > 0 && first < survey->gpu_count;
         first += GPUS_IN_A_ROW) {
        fputs("\nDistances on PCIe (nearest first: switch, bridge, socket, any; * is its choice)\n",
              stream);
        print_distances(&page, first, (int)culvert_min(first + GPUS_IN_A_ROW, survey->gpu_count));
    }
    print_all_routes(&page);
    print_notes(&page);
    free(page.notes);
}
