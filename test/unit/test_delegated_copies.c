/* How a receiver ends its delegated copies, in states that a real executor cannot be held in. */
#include "p2p/delegated_copy.h"
#include "p2p/mailboxes.h"
#include "unit.h"

#define DELEGATED_COPIES 3

typedef struct {
    culvert_part_t part;
    culvert_status_t result;
} delegated_copy_t;

static culvert_context_t context;
static culvert_mailboxes_t mailboxes;
static culvert_peer_t executor;
static delegated_copy_t delegated_copies[DELEGATED_COPIES];

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    delegated_copy_t *delegated_copy =
        CULVERT_CONTAINER(completion, delegated_copy_t, part.job.completion);
    assert_int_equal(delegated_copy->result, CULVERT_PENDING);
    delegated_copy->result = status;
}

/* Their ids count from 1. The receiver's patience does not end by itself. */
static void ask(const culvert_mailbox_state_t states[DELEGATED_COPIES])
{
    context = (culvert_context_t){.parameters.executor_patience = UINT32_MAX,
                                  .asked.deadline = UINT64_MAX};
    executor = (culvert_peer_t){.context = &context, .name = 5, .mailboxes_to = &mailboxes};
    mailboxes.delegated_copy_ended = 0;
    culvert_list_init(&context.asked.parts);
    for (unsigned i = 0; i < DELEGATED_COPIES; i++) {
        culvert_mailbox_t *mailbox = culvert_mailboxes_find_free(&executor);
        delegated_copies[i] =
            (delegated_copy_t){.part = {.job.completion.done = on_ended,
                                        .delegated_copy = {&executor, mailbox, i + 1}},
                               .result = CULVERT_PENDING};
        culvert_mailboxes_hold(&executor, mailbox);
        culvert_mailbox_set(mailbox, i + 1, states[i]);
        culvert_list_append(&context.asked.parts, &delegated_copies[i].part.queue);
    }
}

static void expect(const culvert_status_t results[DELEGATED_COPIES])
{
    culvert_delegated_copies_watch(&context);
    for (unsigned i = 0; i < DELEGATED_COPIES; i++) {
        assert_int_equal(delegated_copies[i].result, results[i]);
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
    mailboxes.delegated_copy_ended = 2;
    executor.failed = true;
    EXPECT(OK, OK, ERROR_WIRE);
}

TEST(the_word_of_the_gpu_does_not_cover_a_copy_that_failed)
{
    ASK(FAILED, RUNNING, RUNNING);
    mailboxes.delegated_copy_ended = 2;
    EXPECT(BUSY, OK, PENDING);
}

TEST(a_running_copy_is_never_taken_back)
{
    ASK(RUNNING, ASKED, ASKED);
    context.asked.deadline = 0;
    EXPECT(PENDING, PENDING, PENDING);
}

TEST(delegated_copies_taken_back_go_together_and_cannot_be_begun_late)
{
    ASK(ASKED, ASKED, ASKED);
    EXPECT(PENDING, PENDING, PENDING);
    context.asked.deadline = 0;
    EXPECT(BUSY, BUSY, BUSY);
    for (unsigned i = 0; i < DELEGATED_COPIES; i++) {
        assert_false(culvert_mailbox_change(delegated_copies[i].part.delegated_copy.mailbox, i + 1,
                                            CULVERT_MAILBOX_ASKED, CULVERT_MAILBOX_RUNNING));
    }
}

UNIT_MAIN(RUN(a_lost_executor_fails_only_the_copy_that_it_had_begun),
          RUN(a_copy_that_the_gpu_has_ended_outlives_its_executor),
          RUN(the_word_of_the_gpu_does_not_cover_a_copy_that_failed),
          RUN(a_running_copy_is_never_taken_back),
          RUN(delegated_copies_taken_back_go_together_and_cannot_be_begun_late))
