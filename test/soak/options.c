/* The soak's command line. */
#include "soak.h"

#include "base/quantity.h"

#include <getopt.h>
#include <unistd.h>

options_t options = {.seconds = 10, .threads = 1, .largest = 8 * MIB, .patience = 60};

static const char help[] =
    "Usage: culvert-run -np RANKS soak [OPTION]...\n"
    "Runs random MPI operations on every kind of memory, on 2 to 8 ranks, and checks them all.\n\n"
    "  --seed N         the same seed, ranks, threads and sizes give the same operations\n"
    "                   (default: a new one)\n"
    "  --seconds N      how long to run (default: 10)\n"
    "  --rounds N       run this many rounds, however long they take\n"
    "  --first-round N  begin with this round\n"
    "  --threads N      that call MPI at once, up to 8 (default: 1)\n"
    "  --largest SIZE   of a message, from 1k to 256m (default: 8m)\n"
    "  --full SPARE     fill device memory until only SPARE, at least 1m, is free\n"
    "  --faults         make calls of the simulated driver fail\n"
    "  --patience N     the seconds after which an operation has hung (default: 60)\n"
    "  --plant FAULT    byte, leaks or hang: to see that the soak notices";

static uint64_t quantity(const char *option, bool (*parse)(const char *, uint64_t *),
                         uint64_t least, uint64_t most)
{
    uint64_t value = 0;
    if (!parse(optarg, &value) || value < least || value > most) {
        tool_abort("--%s cannot be \"%s\". See --help.", option, optarg);
    }
    return value;
}

static plant_t plant_named(const char *text)
{
    static const char *const names[] = {"nothing", "byte", "leaks", "hang"};
    for (plant_t plant = 0; plant < CULVERT_COUNT_OF(names); plant++) {
        if (strcmp(names[plant], text) == 0) {
            return plant;
        }
    }
    tool_abort("--plant takes byte, leaks or hang, not \"%s\".", text);
}

static void take_option(int letter, const char *name)
{
    switch (letter) {
    case 's':
        options.seed = quantity(name, culvert_parse_number, 0, UINT64_MAX);
        break;
    case 'd':
        options.seconds = quantity(name, culvert_parse_number, 1, UINT32_MAX);
        break;
    case 'r':
        options.rounds = quantity(name, culvert_parse_number, 1, UINT32_MAX);
        break;
    case 'b':
        options.first_round = quantity(name, culvert_parse_number, 0, UINT32_MAX);
        break;
    case 't':
        options.threads = quantity(name, culvert_parse_number, 1, MOST_THREADS);
        break;
    case 'l':
        options.largest = quantity(name, culvert_parse_bytes, KIB, 256 * MIB);
        break;
    case 'u':
        options.spare = quantity(name, culvert_parse_bytes, MIB, UINT64_MAX / 2 / MOST_RANKS);
        break;
    case 'w':
        options.patience = quantity(name, culvert_parse_number, 1, UINT32_MAX);
        break;
    case 'f':
        options.faults = true;
        break;
    case 'p':
        options.plant = plant_named(optarg);
        break;
    default:
        puts(help);
        exit(EXIT_SUCCESS);
    }
}

void options_parse(int count, char **arguments)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 's'},    {"seconds", required_argument, NULL, 'd'},
        {"rounds", required_argument, NULL, 'r'},  {"first-round", required_argument, NULL, 'b'},
        {"threads", required_argument, NULL, 't'}, {"largest", required_argument, NULL, 'l'},
        {"full", required_argument, NULL, 'u'},    {"patience", required_argument, NULL, 'w'},
        {"faults", no_argument, NULL, 'f'},        {"plant", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},          {0}};
    options.seed = (culvert_now() + (uint64_t)getpid()) % 1000000000;
    opterr = 0;
    for (int letter, index = 0;
         (letter = getopt_long(count, arguments, "", known, &index)) != -1;) {
        if (letter == '?') {
            tool_abort("\"%s\" is not an option, or lacks its value. See --help.",
                       arguments[optind - 1]);
        }
        take_option(letter, known[index].name);
    }
    if (optind < count) {
        tool_abort("\"%s\" is not an option. See --help.", arguments[optind]);
    }
}
