# shellcheck shell=bash disable=SC2154
# What users see of NCCL. Its results are checked by test/mpi/cases/nccl.

nccl_bench=(culvert-bench --no-floor --time 0 allreduce:64k)

use_simulated_nccl() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    use_nccl
}

test_the_report_names_nccl() {
    use_simulated_nccl
    succeeds launch --mca pml_culvert_report 1 -np 2 "${nccl_bench[@]}" stream_step:64k nccl_graph:8
    has out '^  [0-9]+ collectives by NCCL'
    lacks out 'cannot use NCCL'
    succeeds launch --mca pml_culvert_report json -np 2 "${nccl_bench[@]}"
    has out '"nccl_calls": *[1-9]'
}

# falls_back CAUSE
falls_back() {
    succeeds launch --mca pml_culvert_report 1 -np 3 "${nccl_bench[@]}" stream_step:64k
    has out "cannot use NCCL: $1.* Using Culvert's own"
    [ "$(grep -c 'cannot use NCCL' out)" = 1 ]
    lacks out 'collectives by NCCL'
}

test_if_nccl_does_not_start_the_job_says_why_once_and_goes_on() {
    use_simulated_nccl
    CULVERT_SIM_GPUS=2 falls_back 'two of its ranks share a GPU'
    CULVERT_SIM_NCCL_FAIL=1 falls_back 'ncclCommInitRank: simulated failure'
    echo 'no library' >libnccl.so.2
    LD_LIBRARY_PATH=$PWD falls_back 'on rank 0, .*libnccl.so.2'
}
