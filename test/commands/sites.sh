# shellcheck shell=bash disable=SC2154
# The settings, limits, containers and drivers that sites have.

host_calls=("$build/test/mpi/site" host_calls_work)
device_calls=("$build/test/mpi/undisturbed" every_path_on_every_kind)

needs_sim() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
}

test_no_other_coll_component_gets_device_pointers() {
    local setting
    # Open MPI's own cuda component crashes unless basic is below it, whatever the PML.
    for setting in 'coll basic,tuned,libnbc,self' 'coll_tuned_priority 100' 'coll_libnbc_priority 200' \
        'coll_basic_priority 100 --mca coll ^cuda' 'coll_culvert_priority 20'; do
        # shellcheck disable=SC2086
        succeeds launch --mca $setting -np 2 "${device_calls[@]}"
    done
}

test_excluding_the_coll_component_stages_or_explains() {
    succeeds launch --mca coll ^culvert --mca pml_culvert_report 1 -np 2 culvert-bench --csv --time 0 allreduce:1m
    has out ',right,'
    has out 'the parameter coll excludes culvert'
    fails launch --mca coll ^culvert -np 2 culvert-bench --time 0 --form non-blocking allreduce:1m
    has out 'Take culvert out of that list'
    succeeds launch --mca coll ^culvert -np 2 culvert-bench --memory host --time 0 --form non-blocking allreduce:1m
}

test_32_ranks_start_with_dockers_dev_shm() {
    unshare --mount true || skip "it needs the right to make namespaces"
    # shellcheck disable=SC2016,SC2034
    launcher=(unshare --mount sh -c 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"' sh)
    driver=none succeeds launch -np 32 "${host_calls[@]}"
}

test_limits_that_stock_open_mpi_runs_under() {
    local limit
    for limit in '-f 20000' '-v 400000' '-n 32' '-s 128' '-l 0'; do
        # shellcheck disable=SC2016
        driver=none succeeds launch -np 2 bash -c "ulimit $limit"' && exec "$@"' bash "${host_calls[@]}"
    done
}

test_ranks_in_different_user_namespaces() {
    unshare --user --map-root-user true || skip "it needs the right to make namespaces"
    succeeds launch -np 3 unshare --user --map-root-user "${host_calls[@]}"
    needs_sim
    small_sizes 0
    succeeds launch -np 2 unshare --user --map-root-user "$build/test/mpi/paths" \
        unshared_kinds ipc_bounce ipc_bounce even_in_turns
}

test_a_useless_ucx_tls_is_named() {
    local transports
    for transports in self nonesuch; do
        UCX_TLS=$transports fails launch -np 2 "${host_calls[@]}"
        has out "^culvert: .*with UCX_TLS=$transports.*ucx_info -d"
    done
}

# each_write PROGRAM...: a rank that prints each write to its stderr as a line of its own.
# shellcheck disable=SC2016
each_write=(perl -MSocket -e 'socketpair(R, W, AF_UNIX, SOCK_SEQPACKET, 0); $| = 1;
    if (!fork) { open(STDERR, ">&W"); exec @ARGV } close W;
    print "$_\n" while sysread(R, $_, 65536); wait; exit($? != 0)')

# Otherwise, mpirun may put another rank's output into the middle of it.
test_a_message_is_one_write() {
    UCX_TLS=nonesuch fails launch -np 1 "${each_write[@]}" "${host_calls[@]}"
    has out '^culvert: cannot start: .{100,}ucx_info -d\)\.$'
    succeeds launch --mca "pml_culvert_$(printf %080d 0)" 1 -np 1 "${each_write[@]}" "${host_calls[@]}"
    has out '^culvert: .*0{80}.* The nearest is [a-z_]*\.$'
}

test_peer_access_that_goes_astray_is_not_used() {
    needs_sim
    CULVERT_SIM_GPUS=2 CULVERT_SIM_PEER_ACCESS=2 succeeds launch -np 2 "${device_calls[@]}"
    has out 'a trial copy between the two GPUs gave wrong data.*IOMMU'
}

test_a_driver_too_old_for_the_build_is_named_once() {
    needs_sim
    CULVERT_SIM_DRIVER_VERSION=10020 CULVERT_SIM_FAIL=cuModuleLoadData=222 \
        succeeds launch --mca pml_culvert_report 1 -np 3 "${device_calls[@]}"
    count out 'reductions are done on the host: the driver is for CUDA 10.2, too old for this build' 1
}

test_a_reduction_on_the_host_gives_its_true_cause() {
    local report=(--mca pml_culvert_report 1 --mca coll_culvert_staging_limit 0 -np 3) algorithm
    for algorithm in tree ring; do
        succeeds launch --mca coll_culvert_algorithm $algorithm --mca coll_culvert_team_size 2 "${report[@]}" \
            "$build/test/mpi/collectives" reductions_with_an_own_operation
        has out 'no kernel exists for this operation'
        lacks out 'is in host memory'
    done
    needs_sim
    CULVERT_SIM_FAIL=cuModuleLoadData succeeds launch "${report[@]}" culvert-bench --no-floor --time 0 \
        allreduce:1m reduce:1m scan:1m reduce_scatter:1m
    has out 'failed to load or launch the kernel'
    lacks out 'is in host memory'
}

test_compute_sanitizer_reports_nothing() {
    [ "$driver" = gpu ] || skip "it needs a real GPU"
    command -v compute-sanitizer >/dev/null || skip "it needs compute-sanitizer"
    succeeds launch -np 2 compute-sanitizer --error-exitcode 9 "${device_calls[@]}"
}
