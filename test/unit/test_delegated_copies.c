/* How a receiver ends its delegated copies, in states that a real executor cannot be held in. */
#include "peer/mailboxes.h"
#include "transfer/delegated_copy.h"
#include "unit.h"

#define COPIES 3

typedef struct {
    culvert_fragment_t fragment;
    culvert_status_t result;
} copy_t;

static culvert_core_t core = {.parameters.executor_patience = UINT32_MAX};
static culvert_transfers_t transfers;
static culvert_mailboxes_t mailboxes;
static culvert_peer_t executor;
static copy_t copies[COPIES];

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    copy_t *copy = CULVERT_CONTAINER(completion, copy_t, fragment.job.completion);
    assert_int_equal(copy->result, CULVERT_PENDING);
    copy->result = status;
}

/* The requests' ids count from 1. They do not time out by themselves. */
static void ask(const culvert_mailbox_state_t states[COPIES])
{
    transfers = (culvert_transfers_t){.core = &core, .delegated_copy.timeout_at = UINT64_MAX};
    executor = (culvert_peer_t){.core = &core, .name = 5, .mailboxes_to = &mailboxes};
    mailboxes.copies_ended = 0;
    culvert_list_init(&transfers.delegated_copy.asked);
    for (unsigned i = 0; i < COPIES; i++) {
        culvert_mailbox_t *mailbox = culvert_mailboxes_find_free(&executor);
        copies[i] = (copy_t){.fragment = {.job.completion.done = on_ended,
                                          .delegation = {&executor, mailbox, i + 1}},
                             .result = CULVERT_PENDING};
        culvert_mailboxes_hold(&executor, mailbox);
        culvert_mailbox_set(mailbox, i + 1, states[i]);
        culvert_list_append(&transfers.delegated_copy.asked, &copies[i].fragment.queue);
    }
}

static void expect(const culvert_status_t results[COPIES])
{
    culvert_delegated_copies_progress(&transfers);
    for (unsigned i = 0; i < COPIES; i++) {
        assert_int_equal(copies[i].result, results[i]);
        assert_int_equal(executor.mailboxes_held[0] >> i & 1, results[i] == CULVERT_PENDING);
    }
}

#define ASK(a, b, c)                                                                               \
    ask((const culvert_mailbox_state_t[]){CULVERT_MAILBOX_##a, CULVERT_MAILBOX_##b,                \
                                          CULVERT_MAILBOX_##c})
#define EXPECT(a, b, c) expect((const culvert_status_t[]){CULVERT_##a, CULVERT_##b, CULVERT_##c})

TEST(a_lost_executor_fails_only_the_copy_that_it_had_begun)
{
    ASK(DONE, RUNNING, ASKED);
    EXPECT(OK, PENDING, PENDING);
    executor.failed = true;
    EXPECT(OK, ERROR_WIRE, BUSY);
    assert_non_null(strstr(culvert_cause(), "process 5 cannot be reached"));
}

TEST(a_copy_that_the_gpu_has_ended_outlives_its_executor)
{
    ASK(RUNNING, RUNNING, RUNNING);
    mailboxes.copies_ended = 2;
    executor.failed = true;
    EXPECT(OK, OK, ERROR_WIRE);
}

TEST(the_word_of_the_gpu_does_not_cover_a_copy_that_failed)
{
    ASK(FAILED, RUNNING, RUNNING);
    mailboxes.copies_ended = 2;
    EXPECT(BUSY, OK, PENDING);
}

TEST(a_running_copy_is_never_taken_back)
{
    ASK(RUNNING, ASKED, ASKED);
    transfers.delegated_copy.timeout_at = 0;
    EXPECT(PENDING, PENDING, PENDING);
}

TEST(requests_that_time_out_go_together_and_cannot_be_begun_late)
{
    ASK(ASKED, ASKED, ASKED);
    EXPECT(PENDING, PENDING, PENDING);
    transfers.delegated_copy.timeout_at = 0;
    EXPECT(BUSY, BUSY, BUSY);
    for (unsigned i = 0; i < COPIES; i++) {
        assert_false(culvert_mailbox_change(copies[i].fragment.delegation.mailbox, i + 1,
                                            CULVERT_MAILBOX_ASKED, CULVERT_MAILBOX_RUNNING));
    }
}

UNIT_MAIN(RUN(a_lost_executor_fails_only_the_copy_that_it_had_begun),
          RUN(a_copy_that_the_gpu_has_ended_outlives_its_executor),
          RUN(the_word_of_the_gpu_does_not_cover_a_copy_that_failed),
          RUN(a_running_copy_is_never_taken_back),
          RUN(requests_that_time_out_go_together_and_cannot_be_begun_late))
