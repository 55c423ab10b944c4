# shellcheck shell=bash disable=SC2154
# How the shim is loaded. What its calls do is in test/mpi/cases/shim.

shim=$prefix/lib/culvert/libculvert_shim.so
shim_tests=$build/test/shim

test_the_shim_serves_fortran() {
    [ -x "$shim_tests/fortran" ] || skip "mpifort was not found"
    succeeds launch -np 2 "$shim_tests/fortran"
    [ "$(grep -c 'all three interfaces are right' out)" -eq 2 ]
}

test_the_calls_fail_without_the_shim() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    local run runs=('calls packs' 'calls attaches_device_memory' 'files reads_and_writes romio')
    # From 5.0 on, the accelerator component serves these.
    [[ $ompi_version != 4.* ]] || runs+=('calls replaces' 'files reads_and_writes ompio')
    [[ $ompi_version != 4.* || ! -x $shim_tests/fortran ]] || runs+=(fortran)
    ulimit -c 0
    export OMPI_MCA_odls_base_sigkill_timeout=0
    for run in "${runs[@]}"; do
        export OMPI_MCA_io=ompio
        [[ $run != *romio ]] || OMPI_MCA_io=^ompio
        # shellcheck disable=SC2086
        fails launch --no-shim -np 1 "$shim_tests/"$run
        has out 'Segmentation fault|\(MPI_File_write of'
    done
}

test_the_shim_bounds_host_memory() {
    succeeds launch -np 1 "$shim_tests/files" host_memory_is_bounded
}

test_the_shim_needs_nothing_of_mpi() {
    [ "$(LD_BIND_NOW=1 LD_PRELOAD=$shim sh -c 'echo quiet' 2>&1)" = quiet ]
    readelf -d "$shim" >needed
    lacks needed 'NEEDED.*(mpi|cuda|ucp)'
    nm -D --defined-only "$shim" | grep -Ev ' (P?MPI_|MPIX_Query_cuda_support$|ompi_mpi_short_float$)' >others
    [ "$(awk '{print $3}' others | LC_ALL=C sort | xargs)" = '__asan_default_options culvert_shim_services' ]
}

test_the_shim_finds_an_mpi_that_is_loaded_locally() {
    succeeds launch -np 2 "$shim_tests/module_host" "$shim_tests/.libs/calls_module.so" replaces
}

test_the_shim_works_before_and_behind_a_profiler() {
    local order profiler=$shim_tests/.libs/profiler.so
    for order in "$shim:$profiler" "$profiler:$shim"; do
        succeeds launch -np 1 env "LD_PRELOAD=$order" "$shim_tests/calls" replaces
        # Five shapes, and a twin of each. On 5.0, so has each that is replaced without blocking.
        [ "$(grep -c '^profiled' out)" -eq $((${ompi_version%%.*} >= 5 ? 15 : 10)) ]
    done
}

# supports ANSWER: what MPIX_Query_cuda_support says.
supports() {
    succeeds launch -np 1 "$shim_tests/calls" prints_support
    has out "^support: $1"
}

test_cuda_support_is_claimed_when_device_buffers_work() {
    supports '1 before MPI_Init, 1 after'
    OMPI_MCA_coll=^culvert supports '.*, 0 after'
    # Under another PML, the answer is Open MPI's own.
    launch --no-shim --mca pml ob1 -np 1 "$shim_tests/calls" prints_support >own
    launch --mca pml ob1 -np 1 "$shim_tests/calls" prints_support >passed_on
    has own '^support'
    diff own passed_on
}

test_cuda_support_is_denied_with_no_driver() {
    ! has_real_driver || skip "this machine has a CUDA driver"
    driver=none
    supports '0 before MPI_Init, 0 after'
}
