# shellcheck shell=bash disable=SC2154
# <culvert/mpix.h> and the Python module, as users build with them. The arithmetic is in test/mpi/cases/halves.

mpix_setting() {
    PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config "$@" culvert-mpix
}

# build_with_extensions COMPILER [FLAG]...: conda-forge's wrappers would call compilers of their own.
build_with_extensions() {
    # shellcheck disable=SC2046
    OMPI_CC=cc OMPI_CXX=c++ succeeds "$@" -DOMPI_SKIP_MPICXX -Wall -Wextra -Wpedantic -Werror "$tests/commands/plain_header.c" \
        $(mpix_setting --cflags --libs) -o program
}

test_a_plain_mpi_h_declares_the_extensions() {
    build_with_extensions mpicxx -x c++
    succeeds launch -np 2 ./program
    count out '^3 and 3, with CUDA$' 2
    build_with_extensions mpicc
    succeeds launch --no-shim -np 2 ./program
    count out '^3 and 3, with CUDA$' 2
    fails timeout 100 mpirun --mca pml ob1 -np 1 ./program
    has out 'MPI_ERR_(TYPE|OP)'
}

test_a_program_uses_a_stream_and_a_graph() {
    succeeds launch --mca pml_culvert_report 1 -np 3 "$build/test/commands/stream_user"
    count out '^four sums give 81$' 3
    grep -A 1 'calls on streams' out >enqueued
    has enqueued '^ *ipc-bounce +6 '
    succeeds launch --mca pml_culvert_report json --mca coll_culvert_team_size 1 -np 2 "$build/test/commands/stream_user"
    count out '^four sums give 16$' 2
    has out '"enqueued"'
    has out 'are not one team'
    fails launch --mca pml ob1 -np 1 "$build/test/commands/stream_user"
    has out 'MPIX_Stream_create failed: this job does not run on Culvert'
}

need_mpi4py() {
    python=$build/rigs/python/bin/python3
    "$python" -c 'import mpi4py, numpy' 2>/dev/null || skip "it needs the mpi4py that test/rigs/fetch gets"
    export PYTHONDONTWRITEBYTECODE=1
    PYTHONPATH=$(mpix_setting --variable=pythondir) && export PYTHONPATH
}

test_mpi4py_enqueues_calls() {
    need_mpi4py
    succeeds launch -np 3 "$python" -m mpi4py "$tests/commands/streams.py"
    count out '^right$' 3
}

test_mpi4py_reduces_16_bit_floats() {
    need_mpi4py
    succeeds launch -np 3 "$python" -m mpi4py "$tests/commands/halves.py"
    count out '^right$' 3
    fails timeout 100 mpirun --mca pml ob1 -np 1 "$python" -c 'import culvert_mpix'
    has out 'ImportError: this job does not run on Culvert'
}

test_mpi4py_reduces_16_bit_floats_of_cupy_and_torch() {
    [ "$driver" = gpu ] || skip "it needs a real GPU"
    python3 -c 'import cupy, mpi4py, torch' 2>/dev/null || skip "python3 cannot import cupy, mpi4py, torch"
    PYTHONPATH=$prefix/lib/culvert/python succeeds launch -np 3 python3 -B -m mpi4py \
        "$tests/commands/device_halves.py"
    count out '^right$' 3
}

# used_mebibytes: of the first GPU.
used_mebibytes() {
    nvidia-smi -i 0 --query-gpu=memory.used --format=csv,noheader,nounits
}

test_a_killed_rank_ends_the_streams_that_wait_for_it() {
    local before tries=0
    [ "$driver" != gpu ] || before=$(used_mebibytes)
    CULVERT_SIM_GPUS=3 CULVERT_TEST_SECONDS=60 fails launch -np 3 "$build/test/mpi/streams" a_rank_is_killed
    tr '\n' ' ' <out >unwrapped
    has unwrapped 'exited on signal 9'
    while [ "$driver" = gpu ] && [ "$(used_mebibytes)" -gt "$before" ]; do
        [ $((++tries)) -lt 20 ] || return 1
        sleep 0.2
    done
}
