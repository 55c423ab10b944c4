# shellcheck shell=bash disable=SC2154
# How Culvert gets into a job, which differs from one Open MPI to the next.

shim_library=$prefix/lib/culvert/libculvert_shim.so
# Each rank prints its node and what it has preloaded, and then what its launcher has.
# shellcheck disable=SC2016
tell_preloads=(sh -c 'echo "rank on $(uname -n): ${LD_PRELOAD:-nothing}"; grep -m1 libculvert_shim /proc/$PPID/maps; true')

# preloads COUNT LIBRARIES: what "out" has to say.
preloads() {
    [ "$(grep -c "^rank on .*: $2\$" out)" -eq "$1" ] || { cat out && false; }
    lacks out '^[0-9a-f]+-'
}

test_only_the_ranks_preload_the_shim() {
    succeeds launch -np 2 "${tell_preloads[@]}"
    preloads 2 "$shim_library"
    succeeds launch --no-shim -np 1 "${tell_preloads[@]}"
    preloads 1 nothing
}

test_every_program_of_a_job_preloads_the_shim() {
    timeout 100 mpirun -np 1 true : -np 1 true || skip "this mpirun fails on any job of two programs"
    succeeds launch -np 1 "${tell_preloads[@]}" : -np 2 "${tell_preloads[@]}"
    preloads 3 "$shim_library"
}

test_what_the_user_preloads_is_kept() {
    LD_PRELOAD=libm.so.6 succeeds launch -np 1 "${tell_preloads[@]}"
    preloads 1 "$shim_library:libm.so.6"
    succeeds launch -x LD_PRELOAD=libm.so.6 -np 1 "${tell_preloads[@]}"
    preloads 1 "$shim_library:libm.so.6"
    LD_PRELOAD=$shim_library:libm.so.6 succeeds launch --no-shim -np 1 "${tell_preloads[@]}"
    preloads 1 libm.so.6
}

test_env_preloads_the_shim_in_the_ranks() {
    eval "$(culvert-run --env)"
    eval "$(culvert-run --env)"
    [ -z "${LD_PRELOAD:-}" ]
    succeeds timeout 100 mpirun --mca pml culvert -x HOME -np 2 "${tell_preloads[@]}"
    preloads 2 "$shim_library"
    eval "$(culvert-run --no-shim --env)"
    succeeds timeout 100 mpirun --mca pml culvert -np 2 "${tell_preloads[@]}"
    preloads 2 nothing
}

check_own_agent() {
    local agent='env AGENT=called'
    OMPI_MCA_orte_fork_agent=$agent PRTE_MCA_odls_base_exec_agent=$agent \
        succeeds launch -np "$1" printenv AGENT LD_PRELOAD
    [ "$(grep -c "^called$\|^$shim_library$" out)" -eq $((2 * $1)) ] || { cat out && false; }
}

test_the_users_own_agent_still_starts_the_ranks() { check_own_agent 1; }

test_a_program_is_found_as_mpirun_finds_it() {
    mkdir -p folder
    printf '#!/bin/sh\necho found\n' >folder/program
    chmod +x folder/program
    succeeds launch --wdir folder -np 1 program
    has out '^found$'
    succeeds launch --path "$PWD/folder" -np 1 program
    has out '^found$'
    fails launch -np 1 no-such-program
    has out no-such-program
}

preload_across() {
    launch_from_the_first_node a,b
    succeeds launch -x LD_PRELOAD=libm.so.6 -np 2 "${tell_preloads[@]}"
    preloads 2 "$shim_library:libm.so.6"
    has out '^rank on b'
    check_own_agent 2
}

rig_every_node_preloads_the_shim() {
    export shim_library
    in_namespaces eval "$(declare -p tell_preloads); preload_across"
}

test_a_component_path_in_a_parameter_file_is_kept() {
    mkdir -p .openmpi
    HOME=$PWD culvert-run --env >default
    has default "component_path='$prefix/lib/culvert/openmpi:/.*:$PWD/.openmpi/components'"
    echo "mca_base_component_path = $(ompi_info --path pkglibdir --parsable | cut -d: -f3):/extra" \
        >.openmpi/mca-params.conf
    HOME=$PWD culvert-run --env >changed
    has changed "component_path='$prefix/lib/culvert/openmpi:/.*:/extra'"
}

test_the_libraries_export_only_what_is_looked_up() {
    local file
    for file in "$prefix"/lib/culvert/openmpi/*.so; do
        [ "$(nm -D --defined-only "$file" | cut -d' ' -f3)" = "$(basename "$file" .so)_component" ]
    done
    nm -D --defined-only "$prefix/lib/culvert/libmca_common_culvert.so" >symbols
    has symbols ' culvert_ompi_query_path$'
    [ "$(grep -vc ' culvert_ompi_' symbols)" -eq 0 ]
}

test_a_library_that_cannot_be_loaded_is_named() {
    mkdir -p alone/openmpi
    cp "$prefix"/lib/culvert/openmpi/*.so alone/openmpi
    eval "$(culvert-run --env)"
    OMPI_MCA_mca_base_component_path=${OMPI_MCA_mca_base_component_path/"$prefix/lib/culvert"/$PWD/alone} \
        fails timeout 100 mpirun --mca pml culvert -np 2 culvert-bench --memory host allreduce:8
    has out '^culvert: cannot start: .*libmca_common_culvert.so: cannot open shared object file'
}

test_fault_tolerance_is_refused() {
    needs_open_mpi 5
    ompi_info --parsable | grep -q 'ft_mpi_support:yes' || skip "this Open MPI has no fault tolerance"
    fails launch --with-ft ulfm -np 2 "$example" 1 1
    [ "$(grep -c '^culvert: cannot start: it has no fault tolerance' out)" -eq 1 ] || { cat out && false; }
}

# selects ACCELERATOR ANSWER MPIRUN_ARGUMENT...
selects() {
    succeeds launch --no-shim --mca accelerator_base_verbose 10 "${@:3}" -np 1 \
        "$build/test/mpi/accelerator" the_query_answers "$2"
    has out "selected $1\$"
}

test_the_accelerator_leaves_other_pmls_alone() {
    needs_open_mpi 5
    selects culvert yes --mca opal_cuda_support 0
    selects null no --mca opal_cuda_support 0 --mca pml ob1
}

test_the_accelerator_steps_aside_for_open_mpis_own() {
    needs_open_mpi 5
    [ -e "$(ompi_info --path pkglibdir --parsable | cut -d: -f3)/mca_accelerator_cuda.so" ] ||
        skip "this Open MPI was built without CUDA"
    selects cuda yes --mca opal_cuda_support 1
    OMPI_MCA_opal_cuda_support=1 check_example 3
}

test_a_program_of_sessions_alone_is_told_that_it_has_no_report() {
    needs_open_mpi 5
    succeeds launch --mca pml_culvert_report 1 -np 2 "$build/test/mpi/sessions" alone
    [ "$(grep -c '^culvert: there is no report' out)" -eq 1 ]
}

# There, they go over Open MPI's own transports, which the PML has to start.
rig_one_sided_calls_work_between_nodes() {
    needs_open_mpi 5
    in_namespaces across a,b 2 semantics one_sided_calls_work +nodriver
}
