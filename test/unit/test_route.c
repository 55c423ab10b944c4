#include "route/route.h"
#include "unit.h"

#define WITHOUT(path) (CULVERT_ALL_PATHS & ~(UINT64_C(1) << CULVERT_PATH_##path))

static const culvert_end_t host = {false, CULVERT_REASON_HOST_END};
static const culvert_end_t device = {true, CULVERT_REASON_NONE};
static const culvert_end_t imported = {true, CULVERT_REASON_IMPORTED};

static culvert_route_facts_t large(culvert_end_t sender, culvert_end_t receiver)
{
    return (culvert_route_facts_t){.paths = CULVERT_ALL_PATHS,
                                   .eager_refusal = CULVERT_REASON_NOT_APPLICABLE,
                                   .sender = sender,
                                   .receiver = receiver};
}

static culvert_route_t route(culvert_route_facts_t facts)
{
    return culvert_route(&facts);
}

TEST(whichever_side_can_export_is_mapped)
{
    assert_int_equal(route(large(device, imported)).path, CULVERT_PATH_IPC);
    assert_false(route(large(device, imported)).push);
    assert_int_equal(route(large(imported, device)).path, CULVERT_PATH_IPC);
    assert_true(route(large(imported, device)).push);
}

TEST(a_pull_is_preferred_unless_the_executor_is_waiting)
{
    culvert_route_facts_t facts = large(device, device);
    assert_false(route(facts).push);
    facts.sender_copies = true;
    assert_true(route(facts).push);
    facts.receiver = imported;
    assert_false(route(facts).push);
}

TEST(each_refusal_falls_to_the_next_path_with_its_reason)
{
    culvert_route_facts_t facts = large(imported, imported);
    assert_int_equal(route(facts).path, CULVERT_PATH_IPC_BOUNCE);
    assert_int_equal(route(facts).refused[CULVERT_PATH_IPC], CULVERT_REASON_IMPORTED);
    facts.bounce_refusal = CULVERT_REASON_NO_BOUNCE_BUFFER;
    facts.receiver.refusal = CULVERT_REASON_EXPORT_FAILED;
    assert_int_equal(route(facts).path, CULVERT_PATH_STAGED);
    assert_int_equal(route(facts).refused[CULVERT_PATH_IPC], CULVERT_REASON_EXPORT_FAILED);
    assert_int_equal(route(facts).refused[CULVERT_PATH_IPC_BOUNCE],
                     CULVERT_REASON_NO_BOUNCE_BUFFER);
    assert_int_equal(route(large(host, device)).refused[CULVERT_PATH_IPC], CULVERT_REASON_HOST_END);
}

TEST(the_list_of_paths_governs_device_data_only)
{
    culvert_route_facts_t facts = large(device, device);
    facts.paths = WITHOUT(IPC);
    assert_int_equal(route(facts).path, CULVERT_PATH_IPC_BOUNCE);
    assert_int_equal(route(facts).refused[CULVERT_PATH_IPC], CULVERT_REASON_SWITCHED_OFF);
    facts.paths = 0;
    assert_int_equal(route(facts).path, CULVERT_PATH_STAGED);
    facts.sender = facts.receiver = host;
    assert_int_equal(route(facts).path, CULVERT_PATH_HOST);
    facts.same_process = true;
    assert_int_equal(route(facts).path, CULVERT_PATH_LOCAL);
    assert_int_equal(culvert_route_eager(WITHOUT(EAGER), false, true, true), CULVERT_REASON_NONE);
    assert_int_equal(culvert_route_eager(WITHOUT(EAGER), true, true, true),
                     CULVERT_REASON_SWITCHED_OFF);
    assert_int_equal(culvert_route_eager(CULVERT_ALL_PATHS, true, true, false),
                     CULVERT_REASON_NO_CREDIT);
}

TEST(between_nodes_both_ends_decide_the_kind_of_rdma)
{
    const culvert_end_t far = {true, CULVERT_REASON_OTHER_NODE};
    culvert_route_facts_t facts = {.paths = CULVERT_ALL_PATHS,
                                   .eager_refusal = CULVERT_REASON_NOT_APPLICABLE,
                                   .bounce_refusal = CULVERT_REASON_OTHER_NODE,
                                   .sender = far,
                                   .receiver = far,
                                   .by_network = true,
                                   .rdma_receiver.method = CULVERT_PATH_RDMA_DMABUF};
    assert_int_equal(culvert_route(&facts).path, CULVERT_PATH_RDMA_DMABUF);
    facts.rdma_receiver.method = CULVERT_PATH_RDMA_PEERMEM;
    assert_int_equal(culvert_route(&facts).path, CULVERT_PATH_RDMA_PEERMEM);
    assert_int_equal(culvert_route(&facts).refused[CULVERT_PATH_RDMA_DMABUF],
                     CULVERT_REASON_NO_DMABUF);
    facts.rdma_sender.refusal = CULVERT_REASON_IMPORTED;
    assert_int_equal(culvert_route(&facts).path, CULVERT_PATH_RDMA_BOUNCE);
    assert_int_equal(culvert_route(&facts).refused[CULVERT_PATH_RDMA_PEERMEM],
                     CULVERT_REASON_IMPORTED);
    facts.rdma_receiver.link_refusal = CULVERT_REASON_FAR_NIC;
    assert_int_equal(culvert_route(&facts).path, CULVERT_PATH_STAGED);
    assert_int_equal(culvert_route(&facts).refused[CULVERT_PATH_RDMA_BOUNCE],
                     CULVERT_REASON_FAR_NIC);
}

UNIT_MAIN(RUN(between_nodes_both_ends_decide_the_kind_of_rdma),
          RUN(whichever_side_can_export_is_mapped),
          RUN(a_pull_is_preferred_unless_the_executor_is_waiting),
          RUN(each_refusal_falls_to_the_next_path_with_its_reason),
          RUN(the_list_of_paths_governs_device_data_only))
