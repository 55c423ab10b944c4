# shellcheck shell=bash disable=SC2154
# What a job tells of itself: the report, the log, warnings and NVTX ranges.

# count FILE REGEX NUMBER: so many lines match.
count() {
    [ "$(grep -Ec -- "$2" "$1")" -eq "$3" ] || { echo "not $3 matches for: $2" && cat "$1" && false; }
}

# Three runs to warm up and five that are timed.
bench() {
    succeeds launch "${@:1:$#-1}" culvert-bench --no-floor --time 0 "${@: -1}"
}

test_the_report_is_json_on_request_and_names_peers() {
    command -v python3 >/dev/null || skip "it needs python3"
    bench --mca pml_culvert_report ' JSON , peers' --mca pml_culvert_report_file report.json -np 3 pingpong:1m
    lacks out 'paths taken|"format"'
    python3 - <<'PYTHON'
import json

report = json.load(open("report.json"))
assert (report["format"], report["ranks"], report["collectives"]) == (1, 3, {})
ipc = {"operations": 16, "bytes": 16 << 20, "largest": 1 << 20, "refused": []}
assert 0 < report["launches"] <= 16
assert report["messages"]["ipc"] == ipc, report["messages"]
flows = [flow for flow in report["peers"] if flow["path"] == "ipc"]
each = {"path": "ipc", "operations": 8, "bytes": 8 << 20}
assert flows == [{"from": 0, "to": 1, **each}, {"from": 1, "to": 0, **each}], flows
PYTHON
}

test_a_report_that_cannot_be_saved_is_printed() {
    bench --mca pml_culvert_report peers --mca pml_culvert_report_file missing/report -np 2 pingpong:1m
    has out 'cannot be written to missing/report .No such file'
    has out '^    ipc +8 +8 MiB +1 +0$'
}

test_a_rank_that_aborts_gives_its_own_report() {
    local job=(-np 2 "$build/test/mpi/processes" a_rank_aborts) status=0
    launch --mca pml_culvert_report 1 "${job[@]}" >out 2>&1 || status=$?
    has out '^culvert: paths taken by rank 1 of 2, until it called MPI_Abort$'
    has out '^    ipc +3 +3 MiB +1 MiB$'
    [ $status -eq 7 ]
    fails launch --mca pml_culvert_report json --mca pml_culvert_report_file report.json "${job[@]}"
    has report.json '"aborted_by": *1,'
    fails launch "${job[@]}"
    lacks out 'paths taken'
}

test_each_routing_decision_is_logged_once() {
    succeeds launch --mca pml_culvert_verbose 2 --mca pml_culvert_paths ^staged -np 2 culvert-bench --no-floor \
        --time 0 --memory pool pingpong:64k,128k allreduce:64k,128k
    count out 'rank 1: a message of 64 KiB from process 0 to device memory took the path ipc-bounce; not by ipc: memory from a pool' 1
    count out 'rank 0: the collective allreduce of 64 KiB, by the algorithm scratch, took the path ipc-bounce' 1
    lacks out 'of 128 KiB.* took the path ipc-bounce'
}

test_a_fall_to_a_slower_path_is_told_once_for_the_job() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    export CULVERT_SIM_FAIL=cuIpcOpenMemHandle
    bench -np 4 neighbours:64k
    lacks out '^culvert:'
    bench --mca pml_culvert_warn_size 2k --mca pml_culvert_eager_limit 1k -np 4 neighbours:256k
    count out '^culvert:' 1
    has out 'took the slower path ipc-bounce, and not ipc: the driver failed to map'
}

test_a_misspelt_parameter_is_reported_once() {
    printf '# --mca pml_culvert_commented 1\n--mca pml_culvert_staging_limit 1k --mca pml_culvert_rings 8\n' >settings
    bench --mca pml_culvert_eager_limt 1k --tune "$PWD/settings" -np 2 pingpong:8
    count out '^culvert:' 2
    has out '^culvert: pml_culvert_eager_limt, on the command line .* The nearest is pml_culvert_eager_limit'
    # Open MPI 5's mpirun reads the file itself, and passes its settings on.
    local place='in .*settings'
    [[ $ompi_version = 4.* ]] || place='on the command line or in the environment'
    has out "^culvert: pml_culvert_staging_limit, $place, .* The nearest is coll_culvert_staging_limit"
}

test_a_profiler_sees_a_range_for_each_device_operation() {
    local profiler=$build/test/mpi/.libs/libprofiler.so
    nm -D "$profiler" | grep -q InitializeInjection || skip "the CUDA toolkit has no NVTX headers"
    succeeds launch -x "NVTX_INJECTION64_PATH=$profiler" -np 2 culvert-bench --no-floor --time 0 \
        pingpong:1m allreduce:1m
    count out '^nvtx domain Culvert' 2
    count out '^nvtx start blocking send of 1 MiB to process 1 with tag 0' 8
    count out '^nvtx start the collective allreduce of 1 MiB' 16
    count out '^nvtx mark ipc' 48
    count out '^nvtx end [1-9]' 48
}

test_bench_checks_halos_and_changing_buffers() {
    succeeds launch -np 3 culvert-bench --csv --time 0 --start 4k neighbours:1k..4k subarrays:108,32k
    count out ',right,' 6
    has out '^start,4096,device,3,[1-9]'
    fails culvert-bench pingpong:4k..1k
    has out 'is not a range that rises'
}
