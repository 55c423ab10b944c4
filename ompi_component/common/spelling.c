/* Open MPI ignores a parameter that no component has, so a misspelt one would go unnoticed. */
#include "common/runtime.h"

#include <ctype.h>
#include <unistd.h>

#define PREFIX "OMPI_MCA_"

/* `text` starts with a name. It is only a warning, so that an older Culvert runs with a newer
 * file. */
static void check_name(const char *text, const char *place)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '-') {
        length++;
    }
    const char *ours = strcasestr(text, "culvert_");
    bool exact = false;
    if (ours == NULL || ours >= text + length) {
        return;
    }
    const culvert_parameter_t *nearest = culvert_parameter_nearest(text, length, &exact);
    if (!exact) {
        dprintf(STDERR_FILENO,
                "culvert: %.*s, %s, is not a parameter, and is ignored. The nearest is "
                "%s_culvert_%s.\n",
                (int)length, text, place, nearest->framework, nearest->name);
    }
}

/* A line is "NAME = VALUE", or has any number of "--mca NAME VALUE". */
static void check_line(char *line, const char *place)
{
    bool names = true;
    char *rest = NULL;
    line[strcspn(line, "#")] = '\0';
    for (char *word = strtok_r(line, " \t", &rest); word != NULL;
         word = strtok_r(NULL, " \t", &rest)) {
        if (names) {
            check_name(word, place);
        }
        names = strcmp(word, "--mca") == 0 || strcmp(word, "-mca") == 0;
    }
}

static void check_file(const char *path)
{
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return;
    }
    char place[512];
    snprintf(place, sizeof place, "in %s", path);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) >= 0) {
        check_line(line, place);
    }
    free(line);
    fclose(file);
}

static void check_files_in(const char *variable)
{
    int index = 0;
    char *const *value = NULL;
    if (mca_base_var_find_by_name(variable, &index) != OPAL_SUCCESS ||
        mca_base_var_get_value(index, &value, NULL, NULL) != OPAL_SUCCESS || value == NULL ||
        *value == NULL) {
        return;
    }
    char *list = strdup(*value);
    char *rest = NULL;
    for (char *path = list != NULL ? strtok_r(list, ":,", &rest) : NULL; path != NULL;
         path = strtok_r(NULL, ":,", &rest)) {
        check_file(path);
    }
    free(list);
}

void culvert_ompi_check_spelling(void)
{
    for (char **entry = environ; *entry != NULL; entry++) {
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0) {
            check_name(*entry + strlen(PREFIX), "on the command line or in the environment");
        }
    }
    check_files_in("mca_base_param_files");
    check_files_in("mca_base_override_param_file");
    check_files_in("mca_base_envar_file_prefix");
}
