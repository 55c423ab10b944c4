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
