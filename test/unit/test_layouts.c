/* Building layouts, and copying between views of host memory. */
#include "base/view.h"
#include "unit.h"

#include <stdlib.h>
#include <string.h>

#define ROOM 200000
#define SEEDS 600

/* Rows of blocks that do not overlap. With `by_rows`, each is added by one call. */
static culvert_layout_t *random_layout(uint64_t seed, bool by_rows)
{
    culvert_layout_builder_t builder = {0};
    int64_t end = 0;
    const int longest = 1 << below(&seed, 7);
    for (int rows = 1 + below(&seed, 4); rows > 0; rows--) {
        const int64_t length = 1 + below(&seed, longest);
        const int64_t count = 1 + below(&seed, 1 << below(&seed, 6));
        const int64_t step = length + below(&seed, 3);
        const int64_t stride = below(&seed, 4) == 0 ? -step : step;
        const int64_t first = end + (stride < 0 ? (count - 1) * step : 0);
        if (by_rows) {
            culvert_layout_add_blocks(&builder, first, length, count, stride);
        }
        for (int64_t i = 0; !by_rows && i < count; i++) {
            culvert_layout_add_block(&builder, first + i * stride, length);
        }
        end += count * step + below(&seed, 2);
    }
    culvert_layout_t *layout = NULL;
    assert_int_equal(culvert_layout_build(&builder, end, &layout), CULVERT_OK);
    return layout;
}

TEST(a_row_of_blocks_gives_the_runs_that_its_blocks_give)
{
    for (uint64_t seed = 0; seed < 20 * (uint64_t)SEEDS; seed++) {
        culvert_layout_t *by_rows = random_layout(seed, true);
        culvert_layout_t *by_blocks = random_layout(seed, false);
        assert_int_equal(by_rows->run_count, by_blocks->run_count);
        assert_memory_equal(by_rows->runs, by_blocks->runs,
                            by_rows->run_count * sizeof *by_rows->runs);
        culvert_layout_free(by_rows);
        culvert_layout_free(by_blocks);
    }
}

static void check_copy(const culvert_layout_t *to, const culvert_layout_t *from, uint64_t seed,
                       uint64_t most)
{
    static unsigned char source[ROOM];
    static unsigned char target[ROOM];
    static unsigned char expected[ROOM];
    for (size_t i = 0; source[1] == 0 && i < ROOM; i++) {
        source[ROOM - 1 - i] = (unsigned char)(1 + i % 251);
    }
    memset(target, 0, ROOM);
    memset(expected, 0, ROOM);
    const uint64_t bytes = below(&seed, (int)most / 2);
    const culvert_view_t in = {(uintptr_t)source, from, below(&seed, (int)most / 2)};
    culvert_view_t out = {(uintptr_t)target, to, below(&seed, (int)most / 2)};
    culvert_view_copy(out, in, bytes);
    out.base = (uintptr_t)expected;
    culvert_pairing_t pair;
    for (culvert_pairing_init(&pair, out, in, bytes); pair.length > 0;
         culvert_pairing_advance(&pair)) {
        memcpy((void *)pair.to.address, (const void *)pair.from.address, pair.length);
    }
    assert_true(memcmp(target, expected, ROOM) == 0);
}

TEST(a_copy_may_begin_and_end_anywhere)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        culvert_layout_t *to = random_layout(seed, true);
        culvert_layout_t *from = random_layout(~seed, true);
        check_copy(seed % 3 != 0 ? to : NULL, seed % 3 != 1 ? from : NULL, seed, ROOM / 8);
        culvert_layout_free(to);
        culvert_layout_free(from);
    }
}

TEST(the_columns_of_a_matrix_are_copied_too)
{
    const culvert_run_t run = {.length = 8, .count = {100, 1}, .stride = {1600, 0}};
    culvert_layout_t column;
    assert_int_equal(culvert_layout_init(&column, &run, 1, 8), CULVERT_OK);
    for (uint64_t seed = 0; seed < 40; seed++) {
        check_copy(seed % 2 ? &column : NULL, seed % 2 ? NULL : &column, seed, 160000);
    }
}

UNIT_MAIN(RUN(a_row_of_blocks_gives_the_runs_that_its_blocks_give),
          RUN(a_copy_may_begin_and_end_anywhere), RUN(the_columns_of_a_matrix_are_copied_too))
