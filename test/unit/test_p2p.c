/* Seeded properties of src/p2p, over a wire that delays and reorders. A failure prints its seed. */
#include "model.h"
#include "p2p/connections.h"
#include "unit.h"

#define SEEDS 120
#define EAGER_LIMIT 100
#define CLOSE_PATIENCE 1000000

static uint64_t seed;
static int running_seed = -1;

static int report_seed(void **state __attribute__((unused)))
{
    if (running_seed >= 0) {
        print_error("The seed was %d.\n", running_seed);
    }
    return 0;
}

static culvert_context_t *context_of(int rank)
{
    return &network.nodes[rank].context;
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
    running_seed = number;
    seed = (uint64_t)number;
    model_open(seed, &parameters, starts[number % 4]);
}

static void close_all(void)
{
    bool closing[NETWORK_RANKS] = {false};
    for (int step = 0, busy = 1; busy; step++) {
        assert_true(step < CLOSE_PATIENCE);
        busy = 0;
        for (int rank = 0; rank < NETWORK_RANKS; rank++) {
            if (network.nodes[rank].dead) {
                continue;
            }
            if (!closing[rank] && below(&seed, 8) == 0) {
                closing[rank] = true;
                model_stop(rank);
                culvert_connections_close(context_of(rank));
            }
            culvert_context_progress(context_of(rank));
        }
        for (int rank = 0; rank < NETWORK_RANKS; rank++) {
            busy |= !network.nodes[rank].dead &&
                    (!closing[rank] || culvert_connections_remaining(context_of(rank)) > 0);
        }
    }
}

static void end(bool anyone_died)
{
    close_all();
    for (int rank = 0; rank < NETWORK_RANKS && !anyone_died; rank++) {
        assert_int_equal(context_of(rank)->failed_peers, 0);
        assert_int_equal(context_of(rank)->transfers.keys, 0);
        assert_int_equal(context_of(rank)->counters.backlog_bytes, 0);
        /* No header is left on the wire, so the counts were drained. */
        assert_int_equal(network.in_flight, 0);
    }
    model_close();
    running_seed = -1;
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
        culvert_context_progress(context_of(rank));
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

TEST(a_stalled_receiver_holds_only_its_credit_limit)
{
    for (int number = 0; number < SEEDS; number++) {
        begin(number);
        for (int i = 0; i < 200; i++) {
            random_send(i % 2, 2);
            /* It drains the wire but posts nothing, or is outside MPI altogether. */
            culvert_context_progress(context_of(number % 2 ? 2 : i % 2));
        }
        random_steps(200, 2);
        assert_true(context_of(2)->counters.held_bytes_peak <=
                    2 * context_of(2)->parameters.eager_credit);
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
                culvert_context_progress(context_of(0));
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
                culvert_context_progress(context_of(step % 2));
            }
        }
        model_settle();
        const culvert_context_t *receiver = context_of(1);
        const uint64_t batch =
            culvert_divide_up(receiver->parameters.eager_credit / 4, culvert_eager_cost(8));
        assert_int_equal(
            receiver->tally.totals[CULVERT_TRAFFIC_MESSAGES][CULVERT_PATH_EAGER].operations, 400);
        assert_int_equal(receiver->counters.control_messages, 400 / batch);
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
            culvert_context_progress(context_of(i % 3 == 0 ? 0 : 1));
        }
        model_send(0, 1, 0, 0, 9, 0, false);
        for (int step = 0; step < 3000; step++) {
            culvert_context_progress(context_of(step % 2));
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
        for (int step = 0; context_of(0)->failed_peers + context_of(1)->failed_peers < 2; step++) {
            culvert_context_progress(context_of(step % 2));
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
    culvert_connections_drain(context_of(0));
    assert_int_not_equal(culvert_connections_remaining(context_of(0)), 0);
    model_close();
    running_seed = -1;
}

#define SEEDED(name) cmocka_unit_test_teardown(name, report_seed)
UNIT_MAIN(SEEDED(random_traffic_matches_the_model),
          SEEDED(a_stalled_receiver_holds_only_its_credit_limit),
          SEEDED(a_small_send_completes_with_no_word_from_its_receiver),
          SEEDED(credit_returns_on_a_one_way_stream),
          SEEDED(a_long_rendezvous_run_between_two_eager_sends), SEEDED(it_closes_in_every_state),
          SEEDED(a_dead_peer_fails_only_what_names_it), SEEDED(closing_gives_up_on_a_silent_peer))
