# shellcheck shell=bash disable=SC2034,SC2154
# Two network namespaces as two nodes, over TCP. One link carries the data, and another Open MPI's own
# traffic. test/run calls each rig_ function as it does those in test/commands/.

# in_namespaces FUNCTION [ARGUMENT...]: they have a private /run, and so end with the function.
in_namespaces() {
    command -v ip >/dev/null || skip "it needs iproute2"
    unshare --mount --net --uts true || skip "it needs the right to make namespaces"
    export_to_shells
    unshare --mount --net bash -ec 'make_nodes; "$@"' bash "$@"
}

make_nodes() {
    local link node subnet=0
    mount -t tmpfs none /run
    ip netns add a
    ip netns add b
    for link in control data; do
        ip link add $link netns a type veth peer name $link netns b
        ip -n a address add 198.18.$subnet.1/24 dev $link
        ip -n b address add 198.18.$subnet.2/24 dev $link
        subnet=1
    done
    for node in a b; do
        for link in lo control data; do
            ip -n $node link set $link up
        done
    done
    until ip -n a link show data | grep -q 'state UP' && ip -n b link show data | grep -q 'state UP'; do
        sleep 0.1
    done
    export OMPI_MCA_oob_tcp_if_include=control OMPI_MCA_btl_tcp_if_include=data UCX_NET_DEVICES=data
    export PRTE_MCA_oob_tcp_if_include=control
    # With it, Open MPI 5 would put every rank on the first node.
    unset PRTE_MCA_rmaps_default_mapping_policy
    use_test_agent
}

# launch_from_the_first_node HOSTS
launch_from_the_first_node() {
    # shellcheck disable=SC2016
    launcher=(ip netns exec a unshare --uts sh -c 'hostname a && exec "$@"' sh)
    placement=(-H "$1" -x UCX_NET_DEVICES)
}

# across HOSTS LINE...: runs a line in the form of test/mpi/cases.
across() {
    launch_from_the_first_node "$1"
    echo "${*:2}"
    # Under "set -e", a failed run would end before its output is shown.
    (run_case "${@:2}" || exit)
}

point_to_point_across() {
    across a,b 2 network takes_the_expected_paths staged staged staged +small
    across a,b 2 paths unshared_kinds staged staged +small ring_eager_limit=0
    across a,b 2 semantics send_modes
    across a,b 2 semantics probes_and_cancels
    across a,b 2 semantics receives_truncate
    across a,b 2 semantics order_holds_across_protocols_and_kinds
    across a,b 2 datatypes random_types_match_mpi_pack staged +small
    across a,b 2 progress_thread messages_advance +small warn_size=0
    across a:2,b:2 4 network takes_the_expected_paths staged staged staged +small
}

collectives_across() {
    across a:2,b:2 4 collectives within_a_group staged +small coll_tree_limit=16k
    across a:2,b:2 4 collectives within_a_group staged +small coll_tree_limit=256 OMPI_MCA_rmaps_base_mapping_policy=node
    across a,b 2 progress_thread collectives_advance +small warn_size=0
    across a:2,b:2 4 collectives between_groups staged +small OMPI_MCA_rmaps_base_mapping_policy=node
    across a:2,b:2 4 collectives among_neighbours staged +small
    across a:2,b:2 4 collectives sums_have_the_same_bits_everywhere_and_every_time tree +small
}

windows_across() {
    across a,b 2 one_sided every_kind_of_memory mixed brief apart +small
    across a,b 2 one_sided device_memory_takes_the_paths eager staged staged
    across a,b 2 epochs a_target_need_not_be_in_mpi +small
    across a:2,b:2 4 epochs all_ranks_contend +small
}

streams_across() {
    across a:2,b:2 4 stream_collectives every_call_is_right apart +small coll_tree_limit=256
    across a,b 2 streams messages_are_right +small
    across a,b 2 streams two_streams_run_for_long 20 CUDA_DEVICE_MAX_CONNECTIONS=1
}

cut_the_link() {
    local node job
    # Otherwise the kernel and UCX take minutes to give up.
    for node in a b; do
        ip netns exec $node sh -c 'echo 3 >/proc/sys/net/ipv4/tcp_retries2'
    done
    ip netns exec a unshare --uts sh -c 'hostname a && exec "$@"' sh culvert-run --sim -H a,b -x UCX_NET_DEVICES \
        -x UCX_TCP_KEEPIDLE=1s -x UCX_TCP_KEEPINTVL=1s -np 2 "$build/test/mpi/network" a_cut_link_is_an_error "$PWD/started" \
        >out 2>&1 </dev/null &
    job=$!
    for _ in $(seq 300); do
        [ -e started ] || { sleep 0.1 && continue; }
        ip -n a link set data down
        [ "$(grep -c 'got the error class' out)" -lt 2 ] || break
        sleep 0.3
    done
    kill $job
    wait $job || true
    has out 'rank 0 got the error class 16'
    has out 'rank 1 got the error class 16'
    has out 'culvert: node b, rank 1: a blocking receive .* failed: '
}

rig_point_to_point_over_tcp() { in_namespaces point_to_point_across; }
rig_collectives_over_tcp() { in_namespaces collectives_across; }
rig_streams_over_tcp() { in_namespaces streams_across; }
rig_windows_over_tcp() { in_namespaces windows_across; }

rig_a_cut_link_ends_in_an_error() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    in_namespaces cut_the_link
}
