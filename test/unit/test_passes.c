/* How culvert-bench orders its passes, and what it makes of them. */
#include "unit.h"

#include "tools/bench/passes.h"

#define ROWS 20
#define EXACT 1e-6F

TEST(each_pass_has_every_row_once_in_an_order_of_its_own)
{
    static size_t orders[MOST_PASSES][ROWS];
    for (size_t pass = 0; pass < MOST_PASSES; pass++) {
        order_rows(orders[pass], ROWS, pass, MOST_PASSES);
        unsigned seen = 0;
        for (size_t i = 0; i < ROWS; i++) {
            seen |= 1U << orders[pass][i];
        }
        assert_int_equal(seen, (1U << ROWS) - 1);
        for (size_t earlier = 0; earlier < pass; earlier++) {
            assert_memory_not_equal(orders[pass], orders[earlier], sizeof orders[pass]);
        }
    }
}

TEST(ranks_agree_on_the_order)
{
    size_t orders[2][ROWS];
    order_rows(orders[0], ROWS, 3, 9);
    order_rows(orders[1], ROWS, 3, 9);
    assert_memory_equal(orders[0], orders[1], sizeof orders[0]);
}

TEST(the_last_pass_is_in_the_given_order)
{
    for (size_t passes = 1; passes < 4; passes++) {
        size_t order[ROWS];
        order_rows(order, ROWS, passes - 1, passes);
        for (size_t i = 0; i < ROWS; i++) {
            assert_int_equal(order[i], i);
        }
    }
}

TEST(the_fastest_and_slowest_quarters_are_left_out)
{
    const double times[] = {43, 900, 55, 1, 43, 55, 43, 55};
    const double expected[] = {43, 471.5, 55, 49, 47, 49, 47, 49};
    result_t results[CULVERT_COUNT_OF(times)];
    for (size_t i = 0; i < CULVERT_COUNT_OF(times); i++) {
        results[i] = (result_t){times[i], times[i] / 2, 16, true};
        const result_t typical = summarise(results, i + 1).typical;
        assert_float_equal(typical.microseconds, expected[i], EXACT);
        assert_float_equal(typical.floor, expected[i] / 2, EXACT);
        assert_int_equal(typical.ranks, 16);
        assert_true(typical.right);
    }
    const summary_t summary = summarise(results, CULVERT_COUNT_OF(times));
    assert_float_equal(summary.fastest, 1, EXACT);
    assert_float_equal(summary.slowest, 900, EXACT);
}

TEST(wrong_data_in_any_pass_makes_the_row_wrong)
{
    for (size_t wrong = 0; wrong < 3; wrong++) {
        result_t results[3] = {{.right = true}, {.right = true}, {.right = true}};
        results[wrong].right = false;
        assert_false(summarise(results, 3).typical.right);
    }
}

UNIT_MAIN(RUN(each_pass_has_every_row_once_in_an_order_of_its_own), RUN(ranks_agree_on_the_order),
          RUN(the_last_pass_is_in_the_given_order),
          RUN(the_fastest_and_slowest_quarters_are_left_out),
          RUN(wrong_data_in_any_pass_makes_the_row_wrong))
