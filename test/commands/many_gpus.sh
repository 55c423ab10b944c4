# shellcheck shell=bash disable=SC2154
# What the simulated driver counts between GPUs. Teams stand for nodes.

# near_the_bounds NODES GPUS
near_the_bounds() {
    needs_sim
    CULVERT_SIM_GPUS=$(($1 * $2)) launch --mca coll_culvert_team_size "$2" -np $(($1 * $2)) \
        "$build/test/mpi/many_gpus" links_stay_near_their_bounds "$2"
}

test_links_are_near_their_bounds_on_1_node_of_4() { near_the_bounds 1 4; }
test_links_are_near_their_bounds_on_1_node_of_6() { near_the_bounds 1 6; }
test_links_are_near_their_bounds_on_1_node_of_8() { near_the_bounds 1 8; }
test_links_are_near_their_bounds_on_2_nodes_of_3() { near_the_bounds 2 3; }
test_links_are_near_their_bounds_on_2_nodes_of_4() { near_the_bounds 2 4; }

# The benchmark makes 8 round trips, and the receiver copies. Either way, the same bytes cross.
test_the_simulated_driver_writes_its_traffic() {
    needs_sim
    local limit
    for limit in 0 4m; do
        CULVERT_SIM_GPUS=2 CULVERT_SIM_TRAFFIC=$PWD/traffic-$limit succeeds launch -np 2 \
            --mca pml_culvert_peer_kernel_limit $limit culvert-bench --no-floor --time 0 --offset 0 pingpong:1m
        [ "$(awk '/^[01] [01] / { sum[$1 $2] += $3 } END { printf "%d %d", sum["01"] / 2^20, sum["10"] / 2^20 }' \
            traffic-$limit)" = '8 8' ]
        has traffic-$limit '^host 1 [0-9]+$'
        has traffic-$limit '^0 host [0-9]+$'
    done
}

# Each launch fails, and says so. The three small copies of each rank's peer trial are always kernels.
test_the_driver_copies_between_gpus_above_the_kernel_limit() {
    needs_sim
    local bench=(--mca pml_culvert_verbose 1 -np 2 culvert-bench --no-floor --time 0 pingpong:1m)
    export CULVERT_SIM_GPUS=2 CULVERT_SIM_FAIL=cuLaunchKernel
    succeeds launch "${bench[@]}"
    [ "$(grep -c 'a copy kernel failed' out)" -gt 6 ]
    succeeds launch --mca pml_culvert_peer_kernel_limit 512k "${bench[@]}"
    [ "$(grep -c 'a copy kernel failed' out)" -eq 6 ]
}

test_gpus_that_cannot_reach_each_other_are_warned_of() {
    needs_sim
    CULVERT_SIM_GPUS=2 CULVERT_SIM_PEER_ACCESS=0 succeeds launch -np 2 culvert-bench --no-floor --time 0 pingpong:1m
    has out 'cannot map each other.s memory. Slurm.s --gpus-per-task does that, unless --gres-flags=allow-task-sharing'
}

test_info_shows_the_links_between_gpus() {
    needs_sim
    CULVERT_SIM_GPUS=3 CULVERT_SIM_ISLAND=2 succeeds launch --mca pml_culvert_warn_size 0 -np 3 culvert-info --check
    has out '^GB/s and path between the ranks. GPUs'
    has out '^  0 +- +[0-9.]+ i +[0-9.]+ s$'
}

test_limits_in_ucx_conf_count_like_those_in_the_environment() {
    echo UCX_TLS=nonesuch >ucx.conf
    UCX_CONFIG_DIR=$PWD fails launch -np 2 culvert-bench --memory host allreduce:8
    has out '^culvert: .*with UCX_TLS=nonesuch'
}
