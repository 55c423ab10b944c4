# shellcheck shell=bash disable=SC2154
# Tests of what users type and read. test/run calls each test_ function under "set -e", in an empty
# folder.

example=$prefix/lib/culvert/examples/imported_allreduce

check_example() {
    local mebibytes=256
    [ "$driver" = gpu ] || mebibytes=4
    succeeds launch --mca pml_culvert_report 1 -np "$1" "$example" $mebibytes
    has out "^ *$((mebibytes << 20)) bytes on $1 ranks: 0 wrong"
    lacks out '[1-9][0-9]* wrong|^culvert: node|WARN'
    # The last column is the largest operation. The owners are found while the sizes are small.
    count out "^ *ipc .* $mebibytes MiB$" 2
    lacks out '^ *(ipc-bounce|staged) .* MiB$'
    has out "^  $((2 * $1)) imported buffers reached through the owner$"
}

test_imported_example_says_why_it_bounces() {
    export OMPI_MCA_pml_culvert_paths=^staged
    succeeds launch --mca pml_culvert_report 1 --mca pml_culvert_owner_search 0 -np 3 "$example" 1
    has out '^ *ipc-bounce .* 1 MiB$'
    has out 'not by ipc: memory opened from another process cannot be exported again'
    has out '[0-9] by the algorithm scratch'
    succeeds launch --mca pml_culvert_report json --mca pml_culvert_owner_search 9999 -np 2 "$example" 1
    has out 'needs its owner, which was not known yet'
    has out '"owners_found": *0'
}

test_imported_example_on_2_ranks() { check_example 2; }
test_imported_example_on_3_ranks() { check_example 3; }
test_imported_example_on_4_ranks() { check_example 4; }
test_imported_example_on_8_ranks() { check_example 8; }

test_env_makes_plain_mpirun_work() {
    local flags=()
    [ "$driver" = gpu ] || flags=(--sim)
    eval "$(culvert-run "${flags[@]}" --env)"
    local once=$OMPI_MCA_mca_base_component_path
    eval "$(culvert-run "${flags[@]}" --env)"
    [ "$OMPI_MCA_mca_base_component_path" = "$once" ]
    succeeds timeout 100 mpirun --mca pml culvert -np 2 "$example" 1 1
    has out '1048576 bytes on 2 ranks: 0 wrong'
}

test_the_library_outlives_the_threads_that_call_it() {
    readelf -d "$prefix/lib/culvert/libmca_common_culvert.so" >flags
    has flags NODELETE
}

test_other_pmls_are_undisturbed() {
    eval "$(culvert-run --env)"
    succeeds timeout 100 mpirun --mca pml ob1 -np 2 culvert-bench --memory host --time 1 allreduce:1k
    lacks out 'culvert:'
}

test_ompi_info_lists_every_documented_parameter() {
    eval "$(culvert-run --env)"
    ompi_info --param pml culvert --parsable >info
    ompi_info --param coll culvert --parsable >>info
    sed -n 's/^mca:[a-z]*:culvert:param:\([a-z_]*\):help:..*/\1/p' info | sort -u >listed
    # shellcheck disable=SC2016
    sed -n 's/^| `\([a-z]*_culvert_[a-z_]*\)` | `.*/\1/p' "$tests/../docs/parameters.md" | sort >documented
    has listed pml_culvert_paths
    diff listed documented
}

test_a_bad_parameter_stops_the_job_and_names_the_choices() {
    fails launch --mca pml_culvert_paths ipc,fast -np 2 "$example" 1
    has out 'pml_culvert_paths cannot be "ipc,fast". It takes all, local, eager'
    fails launch --mca pml_culvert_eager_limit 1q -np 2 "$example" 1
    has out 'pml_culvert_eager_limit cannot be "1q". It takes bytes from 0 to 1m'
    fails launch --mca coll_culvert_algorithm star -np 2 "$example" 1
    has out 'coll_culvert_algorithm cannot be "star". It takes auto, tree, ring'
}

test_another_open_mpi_is_refused_once() {
    local change
    for change in 'layout:whose ompi_communicator_t has' 'version:but this is Open MPI v3.9.0'; do
        fails launch -np 3 env "PRETEND=${change%%:*}" "$build/test/mpi/other_open_mpi"
        [ "$(grep -c "^culvert: cannot start: .*${change#*:}" out)" -eq 1 ] || { cat out && false; }
    done
}

test_excluding_staged_warns_when_it_is_needed() {
    succeeds launch --mca pml_culvert_paths ipc -np 2 "$example" 1 1
    [ "$(grep -c 'excludes staged' out)" -eq 1 ]
}

test_a_host_program_runs_silently_with_no_driver() {
    ! has_real_driver || skip "this machine has a CUDA driver"
    driver=none
    launch -np 3 culvert-bench --memory host --time 1 allreduce:8,1m pingpong:8,1m >out 2>errors
    lacks errors .
    [ "$(grep -c right out)" -eq 4 ]
}

test_bench_checks_every_work() {
    succeeds launch -np 3 culvert-bench --csv --time 1 allreduce:1k step:8 alltoall:64k bcast:64k \
        pingpong:64k halo:1k latency:8 stream:16k fresh:64k wait_allreduce:64k wait_alltoall:64k \
        wait_ring:64k wait_kernel:64k gradients:1m allreduce_f16:64k stream_step:8 graph_step:64k \
        pack:1k
    [ "$(grep -c ',right,' out)" -eq 18 ]
    has out '^allreduce,1024,device,3,[0-9.]+,[0-9.]+,right,'
    has out '^work,.*,gpu,algorithm_bandwidth,bus_bandwidth$'
    [ "$(awk -F, '$1 == "allreduce" { printf "%.1f %.1f", $9 * $5 * 1000 / $2, $10 / $9 * 3 }' out)" = '1.0 4.0' ]
    fails culvert-bench --memory flash
    has out '"flash" is not a kind of memory'
}

test_bench_checks_datatypes_and_series() {
    succeeds launch -np 3 culvert-bench --csv --time 0 --memory host vector:4,80000 indexed:80000 new_structs:4,80000 \
        bcasts:64k ireduces:64k outstanding:8
    count out ',right,' 8
    succeeds launch -np 2 culvert-bench --csv --time 0 vector:16k indexed:16k new_structs:16k
    count out ',right,' 3
}

test_bench_checks_one_sided_calls() {
    succeeds launch --mca pml_culvert_report 1 -np 3 culvert-bench --csv --time 1 put:8,64k get:64k accumulate:8,64k fetch_add:4
    count out ',right,' 6
    has out '^  one-sided calls, counted by the origin$'
    has out '^  messages within one-sided calls$'
}

# With --time 0, a pass makes eight round trips of each size.
test_bench_times_every_row_in_each_pass() {
    succeeds launch --mca pml_culvert_report json --mca pml_culvert_report_file report -np 2 \
        culvert-bench --csv --no-floor --time 0 --passes 3 pingpong:1m..4m
    has report "\"bytes\": *$((3 * 16 * 7 << 20))\b"
    has out ',result,gpu,fastest,slowest,'
    [ "$(awk -F, '$7 == "right" && 0 < $9 && $9 <= $5 && $5 <= $10 { printf "%d ", $2 / 2^20 }' out)" = "1 2 4 " ]
    local passes
    for passes in 0 101 many; do
        fails culvert-bench --passes $passes
        has out "\"$passes\" is not a number of passes from 1 to 100"
    done
}

test_bench_checks_every_collective_in_every_form() {
    local form
    for form in blocking non-blocking persistent; do
        succeeds launch -np 3 culvert-bench --csv --time 1 --form $form allreduce:1k reduce:64k reduce_scatter:1k \
            scan:64k alltoall:1k alltoallv:1k allgather:1k gather:1k gatherv:1k scatter:256k bcast:64k
        [ "$(grep -c ',right,' out)" -eq 11 ]
    done
}

test_ranks_find_the_programs_that_the_user_finds() {
    mkdir -p own
    printf '#!/bin/sh\necho own id\n' >own/id
    chmod +x own/id
    PATH=$PWD/own:$PATH succeeds launch -np 1 id
    has out '^own id'
}

test_culvert_run_explains_itself() {
    succeeds culvert-run --help
    has out '--sim'
    fails culvert-run
    has out '^Usage'
    succeeds culvert-run --sim -np 1 true
    has out 'simulated CUDA driver'
}

test_culvert_run_takes_its_flags_anywhere_before_the_program() {
    # shellcheck disable=SC2016
    local tell=(sh -c 'echo "$LD_LIBRARY_PATH, ${LD_PRELOAD:-no shim}, $VALUE, $*"' sh)
    succeeds culvert-run -np 1 --mca pml_culvert_verbose 0 --sim -x VALUE=true --no-shim "${tell[@]}" 'a  b' --sim --help
    has out "^$prefix/lib/culvert/sim[^,]*, no shim, true, a  b --sim --help$"
    succeeds culvert-run --bind-to none -np 1 "${tell[@]}" --sim --no-shim
    has out 'libculvert_shim.so, , --sim --no-shim$'
    lacks out simulated
}

test_a_program_with_kernels_is_told_that_they_are_not_simulated() {
    needs_sim
    fails launch -np 1 "$prefix/lib/culvert/examples/jacobi"
    has out "^culvert: the simulated driver cannot run NVIDIA's CUDA runtime, nor a program's own kernels"
    fails launch -np 1 "$build/test/mpi/own_kernel"
    has out "^culvert: the simulated driver cannot run a program's own kernels"
    fails launch -np 1 "$build/test/mpi/own_kernel" after_a_missing_call
    has out '^culvert: the simulated CUDA runtime has no cudaDeviceSetLimit'
}

test_a_vendors_version_of_open_mpi_is_accepted() {
    succeeds launch -np 1 env PRETEND=candidate "$build/test/mpi/other_open_mpi"
    printf '#!/bin/sh\necho "mpirun (Open MPI) %s.7rc1"\n' "${ompi_version%.*}" >mpirun
    chmod +x mpirun
    PATH=$PWD:$PATH succeeds culvert-run --env
}

test_a_driver_error_names_the_rank_the_call_and_the_cause() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    fails launch --mca orte_base_help_aggregate 0 -np 2 "$build/test/mpi/failures" a_broken_driver_is_fatal
    has out 'rank 1: a blocking send of 8 B to process 0 with tag 42 failed: cuMemcpyAsync: CUDA_ERROR_ILLEGAL_ADDRESS'
}

leftovers() {
    ls -A /dev/shm
    ipcs -m | grep '^0x' || true
    grep -a culvert /proc/net/unix || true
}

kill_a_rank() {
    leftovers >before
    CULVERT_TEST_SECONDS=60 fails launch -np 3 "$build/test/mpi/processes" a_rank_is_killed
    tr '\n' ' ' <out >unwrapped
    has unwrapped 'exited on signal 9'
    leftovers >after
    diff before after
}

# Apart if it can be, since what another job on this machine makes would pass for leftovers.
test_a_killed_rank_ends_the_job_and_leaves_nothing() {
    if command -v ip && unshare --ipc --mount --net true; then
        export_to_shells
        unshare --ipc --mount --net bash -ec 'ip link set lo up; mount -t tmpfs none /dev/shm; kill_a_rank'
    else
        kill_a_rank
    fi
}

check_mutant() {
    [ -x "$build/test/unit/$1" ] || skip "the unit tests are not built"
    fails "$build/test/unit/$1"
    has out "$2"
}

test_the_model_notices_a_missing_credit_check() {
    check_mutant without_credit 'holds more than the credit limit'
}

test_the_model_notices_a_missing_reorder_buffer() {
    check_mutant without_reordering "got another message than the model's"
}

# Each rank has its own host name, and so is on a node of its own.
on_two_nodes() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    unshare --uts true || skip "it needs the right to make namespaces"
    small_sizes 0
    # shellcheck disable=SC2016
    succeeds launch -np 2 \
        unshare --uts sh -c 'hostname "node$OMPI_COMM_WORLD_RANK" && exec "$@"' sh "$@"
}

test_between_nodes_data_is_staged() {
    OMPI_MCA_pml_culvert_report=1 on_two_nodes "$build/test/mpi/paths" unshared_kinds staged staged
    has out 'not by ipc: the ranks are on different nodes'
    has out 'no fabric handles .cuMemCreate: CUDA_ERROR_NOT_PERMITTED; '
}

test_between_nodes_fabric_handles_are_used() {
    on_two_nodes env CULVERT_SIM_FABRIC=1 "$build/test/mpi/paths" fabric_kinds ipc ipc_bounce
}

test_between_fabric_domains_data_is_staged() {
    on_two_nodes env CULVERT_SIM_FABRIC=1 CULVERT_SIM_FAIL=cuMemImportFromShareableHandle=800 \
        "$build/test/mpi/paths" fabric_kinds staged staged
}

# Rings and legacy handles cannot cross, but the bounce buffer's descriptor can.
test_ranks_in_different_pid_namespaces() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    unshare --pid --fork --mount-proc true || skip "it needs the right to make namespaces"
    small_sizes 0
    UCX_TLS=tcp succeeds launch -np 2 unshare --pid --fork --mount-proc \
        "$build/test/mpi/paths" unshared_kinds ipc_bounce ipc_bounce even_in_turns
}
