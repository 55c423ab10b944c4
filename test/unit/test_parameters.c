#include "base/parameters.h"
#include "base/path.h"
#include "unit.h"

#define PATH(name) (UINT64_C(1) << CULVERT_PATH_##name)

static culvert_parameters_t values;

static culvert_status_t set(const char *name, const char *text)
{
    const culvert_parameter_t *parameter = culvert_parameter_table;
    while (strcmp(parameter->name, name) != 0) {
        parameter++;
    }
    return culvert_parameters_set(&values, parameter, text);
}

TEST(sizes_are_read_as_people_type_them)
{
    const char *const spellings[] = {"65536", "64k", "64K", "64KiB", "64kb", " 64 KiB "};
    for (size_t i = 0; i < CULVERT_COUNT_OF(spellings); i++) {
        values.eager_limit = 0;
        assert_int_equal(set("eager_limit", spellings[i]), CULVERT_OK);
        assert_int_equal(values.eager_limit, 65536);
    }
}

TEST(a_bad_value_changes_nothing_and_is_named)
{
    const char *const bad[] = {"-1", "2m", "8kk", "k", "1e3", "18446744073709551617", "16777216t"};
    culvert_parameters_init(&values);
    for (size_t i = 0; i < CULVERT_COUNT_OF(bad); i++) {
        assert_int_equal(set("eager_limit", bad[i]), CULVERT_ERROR_ARGUMENT);
        assert_non_null(strstr(culvert_cause(), bad[i]));
        assert_non_null(strstr(culvert_cause(), "pml_culvert_eager_limit"));
        assert_int_equal(values.eager_limit, 8192);
    }
    assert_int_equal(set("report", "2"), CULVERT_ERROR_ARGUMENT);
    assert_int_equal(set("pipeline_depth", "0"), CULVERT_ERROR_ARGUMENT);
}

TEST(paths_follow_open_mpis_list_syntax)
{
    assert_int_equal(set("paths", "staged"), CULVERT_OK);
    assert_int_equal(values.paths, PATH(STAGED) | PATH(HOST));
    assert_int_equal(set("paths", "^IPC , ipc-bounce"), CULVERT_OK);
    assert_int_equal(values.paths, CULVERT_ALL_PATHS & ~(PATH(IPC) | PATH(IPC_BOUNCE)));
    assert_int_equal(set("paths", "ipc,^staged"), CULVERT_ERROR_ARGUMENT);
    assert_int_equal(set("paths", "ip"), CULVERT_ERROR_ARGUMENT);
}

TEST(lists_and_quotes_are_read_as_people_type_them)
{
    assert_int_equal(set("paths", "\"^ Ipc_Bounce\""), CULVERT_OK);
    assert_int_equal(values.paths, CULVERT_ALL_PATHS & ~PATH(IPC_BOUNCE));
    assert_int_equal(set("eager_limit", "4k\r"), CULVERT_OK);
    assert_int_equal(values.eager_limit, 4096);
    assert_int_equal(set("report", "Peers, JSON"), CULVERT_OK);
    assert_int_equal(values.report,
                     CULVERT_REPORT_WANTED | CULVERT_REPORT_JSON | CULVERT_REPORT_PEERS);
    assert_int_equal(set("report", "yes"), CULVERT_OK);
    assert_int_equal(values.report, CULVERT_REPORT_WANTED);
    assert_int_equal(set("report", "json,"), CULVERT_ERROR_ARGUMENT);
}

TEST(a_misspelt_name_leads_to_the_nearest)
{
    const char *const typed[] = {"pml_culvert_path", "pml_culvert_PATHS", "btl_culvert_paths",
                                 "pml_culvert_paths"};
    for (size_t i = 0; i < CULVERT_COUNT_OF(typed); i++) {
        bool exact = false;
        assert_string_equal(culvert_parameter_nearest(typed[i], strlen(typed[i]), &exact)->name,
                            "paths");
        assert_int_equal(exact, i == 3);
    }
}

/* If this fails, it prints the row that docs/parameters.md should have. */
TEST(the_manual_has_every_parameter_as_declared)
{
    static char manual[1 << 16];
    FILE *file = fopen(SOURCE_FOLDER "/docs/parameters.md", "r");
    assert_non_null(file);
    manual[fread(manual, 1, sizeof manual - 1, file)] = '\0';
    fclose(file);
    int missing = 0;
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        const culvert_parameter_t *parameter = &culvert_parameter_table[i];
        char choices[128];
        char row[1024];
        assert_int_equal(culvert_parameters_set(&values, parameter, NULL), CULVERT_OK);
        culvert_parameter_choices(parameter, choices, sizeof choices);
        snprintf(row, sizeof row, "| `%s_culvert_%s` | `%s` | %s | %s. |\n", parameter->framework,
                 parameter->name,
                 *parameter->default_value != '\0' ? parameter->default_value : "\"\"", choices,
                 parameter->help);
        if (strstr(manual, row) == NULL) {
            fputs(row, stdout);
            missing++;
        }
    }
    assert_int_equal(missing, 0);
}

UNIT_MAIN(RUN(sizes_are_read_as_people_type_them), RUN(a_bad_value_changes_nothing_and_is_named),
          RUN(paths_follow_open_mpis_list_syntax),
          RUN(lists_and_quotes_are_read_as_people_type_them),
          RUN(a_misspelt_name_leads_to_the_nearest),
          RUN(the_manual_has_every_parameter_as_declared))
