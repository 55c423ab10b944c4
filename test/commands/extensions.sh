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

test_mpi4py_reduces_16_bit_floats() {
    local python=$build/rigs/python/bin/python3
    "$python" -c 'import mpi4py, numpy' 2>/dev/null || skip "it needs the mpi4py that test/rigs/fetch gets"
    export PYTHONDONTWRITEBYTECODE=1
    PYTHONPATH=$(mpix_setting --variable=pythondir) && export PYTHONPATH
    succeeds launch -np 3 "$python" -m mpi4py "$tests/commands/halves.py"
    count out '^right$' 3
    fails timeout 100 mpirun --mca pml ob1 -np 1 "$python" -c 'import culvert_mpix'
    has out 'ImportError: this job does not run on Culvert'
}
