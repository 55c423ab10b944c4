/* What a team concludes from its members' buffer infos: who executes, and which slice. */
#include "coll/buffer_info.h"
#include "unit.h"

static culvert_agreement_t agreement_of(culvert_buffer_info_t *const *buffer_infos, int members)
{
    culvert_agreement_t agreement = {.members = members, .reduces = true};
    for (int member = 0; member < members; member++) {
        agreement.of[member] = buffer_infos[member];
    }
    culvert_agree(&agreement);
    return agreement;
}

TEST(one_member_of_each_gpu_executes)
{
#define ON_GPU(number) (&(culvert_buffer_info_t){.gpu = {{number}}})
    culvert_buffer_info_t *members[] = {ON_GPU(7), ON_GPU(7), ON_GPU(7), ON_GPU(9), ON_GPU(9)};
    assert_int_equal(agreement_of(members, 3).executors, 0x1);
    assert_int_equal(agreement_of(members, 5).executors, 0x9);
    members[3]->unreachable = 0x7;
    assert_int_equal(agreement_of(members, 5).obstacle, CULVERT_REASON_NO_PEER_ACCESS);
    members[3]->unreachable = 0;
    members[2]->refusal[CULVERT_TARGETS] = CULVERT_REASON_IMPORTED;
    assert_int_equal(agreement_of(members, 3).executors, 0x4);
    /* The other GPU's executor has to reach it too. */
    assert_int_equal(agreement_of(members, 5).executors, 0);
    assert_int_equal(agreement_of(members, 5).obstacle, CULVERT_REASON_IMPORTED);
    members[4]->veto = UINT8_MAX;
    assert_in_range(agreement_of(members, 5).obstacle, 1, CULVERT_REASON_COUNT - 1);
}

TEST(slices_tile_the_elements)
{
    const uint64_t executors = UINT64_C(0x8000000000000105);
    for (uint64_t count = 1; count < UINT64_C(1) << 40; count = count * 3 + 1) {
        uint64_t next = 0;
        for (uint64_t left = executors; left != 0; left &= left - 1) {
            const culvert_elements_t slice =
                culvert_slice_of(count, executors, __builtin_ctzll(left));
            assert_int_equal(slice.first, next);
            next += slice.count;
        }
        assert_int_equal(next, count);
    }
}

UNIT_MAIN(RUN(one_member_of_each_gpu_executes), RUN(slices_tile_the_elements))
