#include "base/parameters.h"

#include "base/path.h"
#include "base/quantity.h"
#include "base/util.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define PARAMETER_ROW(framework, name, unit, default_value, minimum, maximum, help)                \
    {#framework,                                                                                   \
     #name,                                                                                        \
     CULVERT_UNIT_##unit,                                                                          \
     default_value,                                                                                \
     minimum,                                                                                      \
     maximum,                                                                                      \
     help,                                                                                         \
     offsetof(culvert_parameters_t, name)},

const culvert_parameter_t culvert_parameter_table[CULVERT_PARAMETER_COUNT] = {
    CULVERT_PARAMETERS(PARAMETER_ROW)};

/* Whether text[0..length) is `word`, apart from letter case, _ for -, and the spaces round it. */
static bool is_word(const char *text, size_t length, const char *word)
{
    for (; length > 0 && isspace((unsigned char)*text); length--) {
        text++;
    }
    while (length > 0 && isspace((unsigned char)text[length - 1])) {
        length--;
    }
    size_t same = 0;
    while (same < length &&
           (text[same] == '_' ? '-' : tolower((unsigned char)text[same])) == word[same]) {
        same++;
    }
    return same == length && word[same] == '\0';
}

static bool parse_switch(const char *text, uint64_t *value)
{
    static const char *const words[] = {"0",   "1",   "false", "true",     "no",
                                        "yes", "off", "on",    "disabled", "enabled"};
    for (size_t i = 0; i < CULVERT_COUNT_OF(words); i++) {
        if (is_word(text, strlen(text), words[i])) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

static bool parse_choice(const char *words, const char *text, uint64_t *value)
{
    for (*value = 0; *words != '\0'; ++*value) {
        char word[32];
        const size_t length = strcspn(words, ",");
        snprintf(word, sizeof word, "%.*s", (int)length, words);
        if (is_word(text, strlen(text), word)) {
            return true;
        }
        words += length + strspn(words + length, ", ");
    }
    return false;
}

static uint64_t paths_named(const char *text, size_t length)
{
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        if (is_word(text, length, culvert_path_name(path))) {
            return UINT64_C(1) << path;
        }
    }
    return is_word(text, length, "all") ? CULVERT_ALL_PATHS : 0;
}

static uint64_t report_named(const char *text, size_t length)
{
    return is_word(text, length, "table")   ? CULVERT_REPORT_WANTED
           : is_word(text, length, "json")  ? CULVERT_REPORT_WANTED | CULVERT_REPORT_JSON
           : is_word(text, length, "peers") ? CULVERT_REPORT_WANTED | CULVERT_REPORT_PEERS
                                            : 0;
}

/* Words between commas. `bits_of` gives 0 for one that it does not know. */
static bool parse_list(const char *text, uint64_t (*bits_of)(const char *, size_t), uint64_t *value)
{
    for (*value = 0;; text++) {
        const size_t length = strcspn(text, ",");
        const uint64_t named = bits_of(text, length);
        *value |= named;
        text += length;
        if (named == 0 || *text == '\0') {
            return named != 0;
        }
    }
}

static uint64_t alloc_kind_named(const char *text, size_t length)
{
    static const struct {
        const char *name;
        uint64_t bit;
    } kinds[] = {{"system", CULVERT_ALLOC_HOST},
                 {"mpi", CULVERT_ALLOC_HOST},
                 {"mpi:alloc-mem", CULVERT_ALLOC_HOST},
                 {"mpi:win-allocate", CULVERT_ALLOC_HOST},
                 {"mpi:win-allocate-shared", CULVERT_ALLOC_HOST},
                 {"cuda:host", CULVERT_ALLOC_HOST},
                 {"cuda", CULVERT_ALLOC_DEVICE},
                 {"cuda:device", CULVERT_ALLOC_DEVICE},
                 {"cuda:managed", CULVERT_ALLOC_DEVICE}};
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        if (is_word(text, length, kinds[i].name)) {
            return kinds[i].bit;
        }
    }
    return 0;
}

uint64_t culvert_alloc_kinds_named(const char *list)
{
    uint64_t bits = 0;
    return parse_list(list, alloc_kind_named, &bits) ? bits : 0;
}

static bool parse_paths(const char *text, uint64_t *value)
{
    text += strspn(text, " \t");
    const bool exclude = *text == '^';
    uint64_t listed = 0;
    if (!parse_list(text + exclude, paths_named, &listed)) {
        return false;
    }
    /* Someone who lists device paths does not mean to slow down host messages. */
    *value = exclude ? CULVERT_ALL_PATHS & ~listed : listed | UINT64_C(1) << CULVERT_PATH_HOST;
    return true;
}

static bool parse_in_range(const culvert_parameter_t *parameter, const char *text, uint64_t *value)
{
    bool (*parse)(const char *, uint64_t *) =
        parameter->unit == CULVERT_UNIT_BYTES ? culvert_parse_bytes : culvert_parse_number;
    uint64_t minimum = 0;
    uint64_t maximum = 0;
    return parse(text, value) && parse(parameter->minimum, &minimum) &&
           parse(parameter->maximum, &maximum) && minimum <= *value && *value <= maximum;
}

static bool parse_value(const culvert_parameter_t *parameter, const char *text, uint64_t *value)
{
    switch (parameter->unit) {
    case CULVERT_UNIT_SWITCH:
        return parse_switch(text, value);
    case CULVERT_UNIT_CHOICE:
        return parse_choice(parameter->minimum, text, value);
    case CULVERT_UNIT_PATHS:
        return parse_paths(text, value);
    case CULVERT_UNIT_REPORT:
        return parse_switch(text, value) || parse_list(text, report_named, value);
    case CULVERT_UNIT_ALLOC_KINDS:
        return parse_list(text, alloc_kind_named, value);
    case CULVERT_UNIT_TEXT:
        *value = *text != '\0' ? (uintptr_t)text : 0;
        return true;
    default:
        return parse_in_range(parameter, text, value);
    }
}

void culvert_parameter_choices(const culvert_parameter_t *parameter, char *text, size_t capacity)
{
    static const char *const nouns[] = {[CULVERT_UNIT_BYTES] = "bytes",
                                        [CULVERT_UNIT_NUMBER] = "a number",
                                        [CULVERT_UNIT_SECONDS] = "seconds"};
    if (parameter->unit == CULVERT_UNIT_SWITCH) {
        snprintf(text, capacity, "0 or 1");
    } else if (parameter->unit == CULVERT_UNIT_REPORT) {
        snprintf(text, capacity, "0, 1, or a list of table, json and peers");
    } else if (parameter->unit == CULVERT_UNIT_ALLOC_KINDS) {
        snprintf(text, capacity,
                 "a list of system, mpi, cuda, cuda:host, cuda:device and cuda:managed");
    } else if (parameter->unit == CULVERT_UNIT_TEXT) {
        snprintf(text, capacity, "a path");
    } else if (parameter->unit == CULVERT_UNIT_CHOICE) {
        snprintf(text, capacity, "%s", parameter->minimum);
    } else if (parameter->unit == CULVERT_UNIT_PATHS) {
        snprintf(text, capacity, "all");
        for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
            const size_t used = strlen(text);
            snprintf(text + used, capacity - used, ", %s", culvert_path_name(path));
        }
    } else {
        snprintf(text, capacity, "%s from %s to %s", nouns[parameter->unit], parameter->minimum,
                 parameter->maximum);
    }
}

culvert_status_t culvert_parameters_set(culvert_parameters_t *values,
                                        const culvert_parameter_t *parameter, const char *text)
{
    if (text == NULL || is_word(text, strlen(text), "")) {
        text = parameter->default_value;
    }
    /* Open MPI passes on the quotes of a value in a file. */
    char bare[256];
    const size_t length = strlen(text);
    const bool quoted = parameter->unit != CULVERT_UNIT_TEXT && length >= 2 &&
                        length < sizeof bare && strchr("\"'", *text) != NULL &&
                        text[length - 1] == *text;
    if (quoted) {
        snprintf(bare, sizeof bare, "%.*s", (int)length - 2, text + 1);
    }
    uint64_t value = 0;
    if (!parse_value(parameter, quoted ? bare : text, &value)) {
        char choices[128];
        culvert_parameter_choices(parameter, choices, sizeof choices);
        return CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                            "%s_culvert_%s cannot be \"%.80s\". It takes %s", parameter->framework,
                            parameter->name, text, choices);
    }
    memcpy((char *)values + parameter->offset, &value, sizeof value);
    return CULVERT_OK;
}

void culvert_parameters_init(culvert_parameters_t *values)
{
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        culvert_parameters_set(values, &culvert_parameter_table[i], NULL);
    }
}

#define LONGEST_NAME 64

/* How many letters have to be added, dropped or changed, ignoring their case. */
static size_t edits_between(const char *typed, size_t length, const char *name)
{
    size_t row[LONGEST_NAME + 1];
    const size_t width = strlen(name);
    for (size_t j = 0; j <= width; j++) {
        row[j] = j;
    }
    for (size_t i = 0; i < length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            const size_t changed = diagonal + (tolower((unsigned char)typed[i]) != name[j - 1]);
            diagonal = row[j];
            row[j] = culvert_min(changed, culvert_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

const culvert_parameter_t *culvert_parameter_nearest(const char *name, size_t length, bool *exact)
{
    const culvert_parameter_t *nearest = NULL;
    size_t fewest = SIZE_MAX;
    *exact = false;
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        const culvert_parameter_t *parameter = &culvert_parameter_table[i];
        char whole[LONGEST_NAME + 1];
        snprintf(whole, sizeof whole, "%s_culvert_%s", parameter->framework, parameter->name);
        const size_t edits = edits_between(name, length, whole);
        if (edits < fewest) {
            fewest = edits;
            nearest = parameter;
            *exact = edits == 0 && memcmp(name, whole, length) == 0;
        }
    }
    return nearest;
}
