# shellcheck shell=bash disable=SC2154
# The examples that run kernels of their own, which only a real GPU can.

# run_example RANKS COMMAND...
run_example() {
    succeeds launch --mca pml_culvert_report 1 -np "$@"
}

needs_a_gpu() {
    [ "$driver" = gpu ] || skip "its kernels need a real GPU"
}

# report_rows TITLE: the paths in that part of the report, which go to the file "rows".
report_rows() {
    awk -v title="  $1" '/^  [^ ]/ { inside = index($0, title) == 1 } inside && /^    [^ ]/' out >rows
}

# stayed_on_the_gpu TITLE LARGEST: that is the largest size there, and 1 MiB or more never left.
stayed_on_the_gpu() {
    report_rows "$1"
    has rows "^ *ipc(-bounce)? .* $2\$"
    grep -Ev '^ *ipc(-bounce)? ' rows >others || true
    lacks others ' [MG]iB$'
}

# check_python_example FILE MODULES
check_python_example() {
    needs_a_gpu
    python3 -c "import mpi4py, $2" 2>/dev/null || skip "python3 cannot import mpi4py, $2"
    run_example 3 python3 -m mpi4py "$prefix/lib/culvert/examples/$1"
    has out '^ *67108864 bytes on 3 ranks: 0 wrong'
    stayed_on_the_gpu 'point-to-point messages' '64 MiB'
    stayed_on_the_gpu 'collectives on device memory' '64 MiB'
}

# check_torch_example SETTING ALLOCATOR
check_torch_example() {
    export PYTORCH_CUDA_ALLOC_CONF=$1
    check_python_example torch_tensors.py torch
    has out "^allocator: $2\$"
}

test_example_of_cupy_arrays() { check_python_example cupy_arrays.py cupy; }
test_example_of_jax_arrays() { check_python_example jax_arrays.py 'cupy, jax'; }
test_example_of_torch_tensors() { check_torch_example backend:native native; }
test_example_of_torch_expandable_segments() { check_torch_example expandable_segments:True expandable_segments; }
test_example_of_torch_async_allocator() { check_torch_example backend:cudaMallocAsync cudaMallocAsync; }

# check_jacobi RANKS SIZE GRID LARGEST_HALO
check_jacobi() {
    needs_a_gpu
    run_example "$1" "$prefix/lib/culvert/examples/jacobi" "$2" 20
    has out "^$2 x $2 cells on $3 ranks: [0-9.]+ us per iteration, .* 0 differences from one rank"
    stayed_on_the_gpu 'point-to-point messages' "$4"
    lacks others .
}

test_example_of_jacobi_on_4_ranks() { check_jacobi 4 8192 '2 x 2' '32 KiB'; }
test_example_of_jacobi_with_uneven_blocks() { check_jacobi 6 8191 '2 x 3' '32 KiB'; }

# With an odd number of iterations, the last is enqueued outside the graph.
test_example_of_jacobi_as_a_graph() {
    needs_a_gpu
    run_example 4 "$prefix/lib/culvert/examples/jacobi_graph" 2047 21
    has out '^2047 x 2047 cells on 2 x 2 ranks: .* 0 differences from one rank'
}

test_example_of_torch_in_bfloat16() {
    needs_a_gpu
    python3 -c 'import mpi4py, torch' 2>/dev/null || skip "python3 cannot import mpi4py, torch"
    PYTHONPATH=$prefix/lib/culvert/python run_example 3 python3 -B -m mpi4py \
        "$prefix/lib/culvert/examples/torch_bfloat16.py"
    has out '^loss [0-9.]+ to [0-9.]+ on 3 ranks: 0 wrong'
}
