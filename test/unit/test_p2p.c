/*
 * Seeded properties of messages, over a wire that delays and reorders. A failure prints its seed.
 * With device buffers the simulated GPU runs on threads, so a seed may not repeat a run exactly.
 */
#include "model.h"
#include "runtime/connections.h"
#include "unit.h"

#define SEEDS 120
#define DEVICE_SEEDS 42
#define EAGER_LIMIT 100
#define MOST_CLOSING_STEPS 1000000

static uint64_t seed;
static bool uses_device;
static int running_seed = -1;

static int report_seed(void **state __attribute__((unused)))
{
    if (running_seed >= 0) {
        print_error("The seed was %d.\n", running_seed);
    }
    return 0;
}

static culvert_runtime_t *runtime_of(int rank)
{
    return &network.nodes[rank].runtime;
}

/* The credit limit holds from no small message to a handful. */
static void begin(int number)
{
    static const uint64_t starts[] = {0, (1 << 10) - 3, (1 << 16) - 3, (UINT64_C(1) << 32) - 3};
    static const uint64_t windows[] = {200, 700, 0, 2000, 200};
    culvert_parameters_t parameters;
    culvert_parameters_init(&parameters);
    parameters.eager_limit = EAGER_LIMIT;
    parameters.ring_eager_limit = number % 2 ? 400 : 0;
    parameters.eager_credit = windows[number % 5];
    parameters.send_backlog = number % 3 == 0 ? 300 : 1 << 20;
    parameters.pipeline_size = number % 7 == 0 ? 64 : 8200;
    parameters.pipeline_depth = 1 + (uint64_t)number % 3;
    parameters.close_timeout = 0;
    parameters.bounce_size = number % 3 == 1 ? 16384 : 1 << 20;
    parameters.eager_uses = 0;
    parameters.warn_size = 0;
    parameters.executor_patience = number % 2 ? 20 : 1000000;
    running_seed = number;
    seed = (uint64_t)number;
    model_open(seed, &parameters, starts[number % 4]);
}

static void close_all(void)
{
    bool closing[NETWORK_RANKS] = {false};
    for (int step = 0, busy = 1; busy; step++) {
        assert_true(step < MOST_CLOSING_STEPS);
        busy = 0;
        for (int rank = 0; rank < NETWORK_RANKS; rank++) {
            if (network.nodes[rank].dead) {
                continue;
            }
            if (!closing[rank] && below(&seed, 8) == 0) {
                closing[rank] = true;
                model_stop(rank);
                culvert_connections_close(runtime_of(rank));
            }
            culvert_progress(runtime_of(rank));
        }
        for (int rank = 0; rank < NETWORK_RANKS; rank++) {
            busy |= !network.nodes[rank].dead &&
                    (!closing[rank] || culvert_connections_remaining(runtime_of(rank)) > 0);
        }
    }
}

static void end(bool anyone_died)
{
    close_all();
    for (int rank = 0; rank < NETWORK_RANKS && !anyone_died; rank++) {
        assert_int_equal(runtime_of(rank)->peers.failed, 0);
        assert_int_equal(runtime_of(rank)->transfers.by_id.keys, 0);
        assert_int_equal(runtime_of(rank)->transfers.backlog_bytes, 0);
        /* No header is left on the wire, so the counts were drained. */
        assert_int_equal(network.in_flight, 0);
    }
    model_close();
    running_seed = -1;
    uses_device = false;
}

static size_t random_size(void)
{
    static const unsigned limits[] = {2, 20, EAGER_LIMIT, EAGER_LIMIT, EAGER_LIMIT + 2, 400, 30000};
    return below(&seed, limits[below(&seed, CULVERT_COUNT_OF(limits))] + 1);
}

static void random_send(int from, int to)
{
    const unsigned flags = (below(&seed, 6) == 0 ? CULVERT_REQUEST_SYNCHRONOUS : 0) |
                           (below(&seed, 9) == 0 ? CULVERT_REQUEST_SELF_CONTAINED : 0);
    const int tag = below(&seed, 8) == 0 ? -7 : (int)below(&seed, 3);
    const size_t bytes = random_size();
    model_send(from, to, below(&seed, 2), tag, bytes, flags, below(&seed, 3) == 0);
}

static void random_step(int rank)
{
    const int source = (int)below(&seed, NETWORK_RANKS + 1) - 1;
    const int tag = below(&seed, 8) == 0 ? -7 : (int)below(&seed, 4) - 1;
    const unsigned action = below(&seed, 20);
    if (uses_device) {
        static const model_memory_t kinds[] = {MODEL_HOST,     MODEL_MAPPABLE,   MODEL_MAPPABLE,
                                               MODEL_MAPPABLE, MODEL_UNMAPPABLE, MODEL_UNMAPPABLE};
        model_use_memory(kinds[below(&seed, CULVERT_COUNT_OF(kinds))]);
    }
    if (action < 4) {
        random_send(rank, (int)below(&seed, NETWORK_RANKS));
    } else if (action < 8) {
        const size_t room = below(&seed, 5) == 0 ? random_size() : 30000;
        model_receive(rank, below(&seed, 2), source, tag, room, below(&seed, 3) == 0);
    } else if (action == 8) {
        model_probe(rank, below(&seed, 2), source, tag);
    } else if (action == 9) {
        model_cancel(rank);
    } else {
        culvert_progress(runtime_of(rank));
    }
}

/* Only the first `ranks` act. */
static void random_steps(unsigned steps, unsigned ranks)
{
    while (steps-- > 0) {
        random_step((int)below(&seed, ranks));
    }
}

TEST(random_traffic_matches_the_model)
{
    for (int number = 0; number < SEEDS; number++) {
        begin(number);
        random_steps(1000, NETWORK_RANKS);
        model_settle();
        end(false);
    }
}

/* In some runs the driver fails, so that protocols refuse and the next takes over. */
static void begin_on_device(int number)
{
    static const char *const failing[] = {
        NULL, "cuMemImportFromShareableHandle", NULL, "cuLaunchKernel", NULL, "cuMemHostRegister",
        NULL};
    device_start(failing[number % CULVERT_COUNT_OF(failing)]);
    begin(number);
    uses_device = true;
}

TEST(every_device_protocol_matches_the_model)
{
    memset(network.delivered, 0, sizeof network.delivered);
    for (int number = 0; number < DEVICE_SEEDS; number++) {
        begin_on_device(number);
        random_steps(1000, NETWORK_RANKS);
        model_settle();
        end(false);
    }
    static const culvert_header_kind_t kinds[] = {
        CULVERT_KIND_RTR_PUT, CULVERT_KIND_PUT_DONE, CULVERT_KIND_RTR_PIPELINE, CULVERT_KIND_DATA,
        CULVERT_KIND_BOUNCE,  CULVERT_KIND_RELEASE,  CULVERT_KIND_DELEGATE};
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        assert_in_range(network.delivered[kinds[i]], DEVICE_SEEDS / 4, UINT32_MAX);
    }
    assert_true(network.mailboxes_filled > 0);
}

TEST(device_transfers_end_when_a_rank_closes_or_dies)
{
    for (int number = 0; number < 2 * DEVICE_SEEDS; number++) {
        const bool dies = number % 2;
        begin_on_device(number / 2);
        random_steps(7 * (unsigned)number, NETWORK_RANKS);
        if (dies) {
            network_kill(2, true);
            random_steps(300, 2);
            for (int step = 0; runtime_of(0)->peers.failed + runtime_of(1)->peers.failed < 2;
                 step++) {
                culvert_progress(runtime_of(step % 2));
            }
            model_settle();
        }
        end(dies);
    }
}

TEST(a_stalled_receiver_holds_only_its_credit_limit)
{
    for (int number = 0; number < SEEDS; number++) {
        begin(number);
        for (int i = 0; i < 200; i++) {
            random_send(i % 2, 2);
            /* It drains the wire but posts nothing, or is outside MPI altogether. */
            culvert_progress(runtime_of(number % 2 ? 2 : i % 2));
        }
        random_steps(200, 2);
        assert_true(runtime_of(2)->p2p.held_bytes_peak <=
                    2 * runtime_of(2)->core.parameters.eager_credit);
        model_settle();
        end(false);
    }
}

TEST(a_small_send_completes_with_no_word_from_its_receiver)
{
    for (int number = 1; number < SEEDS; number += 3) {
        begin(number);
        for (int i = 0; i < 50; i++) {
            const int message = model_send(0, 1, 0, 0, EAGER_LIMIT, 0, i % 2);
            for (int step = 0; !model_send_is_complete(message); step++) {
                assert_true(step < 1000);
                culvert_progress(runtime_of(0));
            }
        }
        model_settle();
        end(false);
    }
}

TEST(credit_returns_on_a_one_way_stream)
{
    for (int number = 3; number < SEEDS; number += 5) {
        begin(number);
        for (int i = 0; i < 400; i++) {
            model_receive(1, 0, 0, 0, 8, false);
            model_send(0, 1, 0, 0, 8, 0, false);
            for (int step = 0; step < 20; step++) {
                culvert_progress(runtime_of(step % 2));
            }
        }
        model_settle();
        const culvert_runtime_t *receiver = runtime_of(1);
        const uint64_t batch =
            culvert_divide_up(receiver->core.parameters.eager_credit / 4, culvert_eager_cost(8));
        assert_int_equal(
            receiver->stats.tally.totals[CULVERT_TRAFFIC_MESSAGES][CULVERT_PATH_EAGER].operations,
            400);
        assert_int_equal(receiver->peers.control_messages, 400 / batch);
        end(false);
    }
}

/* The first eager message is overtaken by more than 2^10 others. */
TEST(a_long_rendezvous_run_between_two_eager_sends)
{
    for (int number = 0; number < 8; number++) {
        begin(number);
        network.held_label = model_send(0, 1, 0, 0, 8, 0, false);
        for (int i = 0; i < 1100; i++) {
            model_send(0, 1, 0, 0, EAGER_LIMIT + 1, 0, false);
            model_receive(1, 0, 0, CULVERT_ANY, EAGER_LIMIT + 1, false);
            culvert_progress(runtime_of(i % 3 == 0 ? 0 : 1));
        }
        model_send(0, 1, 0, 0, 9, 0, false);
        for (int step = 0; step < 3000; step++) {
            culvert_progress(runtime_of(step % 2));
        }
        network.held_label = -1;
        model_settle();
        end(false);
    }
}

TEST(it_closes_in_every_state)
{
    for (int number = 0; number < 10 * SEEDS; number++) {
        begin(number);
        random_steps((unsigned)number % 300, NETWORK_RANKS);
        end(false);
    }
}

TEST(a_dead_peer_fails_only_what_names_it)
{
    for (int number = 0; number < SEEDS; number++) {
        begin(number);
        random_steps(3 * (unsigned)number, NETWORK_RANKS);
        network_kill(2, true);
        random_steps(300, 2);
        for (int step = 0; runtime_of(0)->peers.failed + runtime_of(1)->peers.failed < 2; step++) {
            culvert_progress(runtime_of(step % 2));
        }
        model_settle();
        end(true);
    }
}

TEST(closing_gives_up_on_a_silent_peer)
{
    begin(1);
    model_send(0, 2, 0, 0, 5000, 0, false);
    network_kill(2, false);
    culvert_runtime_drain(runtime_of(0));
    assert_int_not_equal(culvert_connections_remaining(runtime_of(0)), 0);
    model_close();
    running_seed = -1;
}

#define SEEDED(name) cmocka_unit_test_teardown(name, report_seed)
UNIT_MAIN(SEEDED(random_traffic_matches_the_model),
          SEEDED(a_stalled_receiver_holds_only_its_credit_limit),
          SEEDED(a_small_send_completes_with_no_word_from_its_receiver),
          SEEDED(credit_returns_on_a_one_way_stream),
          SEEDED(a_long_rendezvous_run_between_two_eager_sends), SEEDED(it_closes_in_every_state),
          SEEDED(a_dead_peer_fails_only_what_names_it), SEEDED(closing_gives_up_on_a_silent_peer),
          SEEDED(every_device_protocol_matches_the_model),
          SEEDED(device_transfers_end_when_a_rank_closes_or_dies))
