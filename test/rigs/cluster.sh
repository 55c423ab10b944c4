# shellcheck shell=bash disable=SC2154
# What a cluster has: Debian's Slurm, on the two nodes of namespaces.sh, and both module systems.
# test/rigs/fetch unpacks them. They are laid over /usr and /etc in private mounts, and never installed.

cluster=$build/rigs/cluster

# in_cluster FUNCTION [ARGUMENT...]: it has its own process ids too, so that the daemons end with it.
in_cluster() {
    [ -e "$cluster/fetched" ] || skip "it needs the packages that test/rigs/fetch gets"
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    export cluster
    in_namespaces unshare --pid --fork --mount-proc bash -ec 'lay_over && "$@"' bash "$@"
}

lay_over() {
    local folder
    for folder in /usr /etc; do
        mount -t overlay none $folder -o "lowerdir=$cluster$folder:$folder" || skip "it needs the overlay file system"
    done
    export LD_LIBRARY_PATH=$prefix/lib/culvert/sim
}

on_node() {
    # shellcheck disable=SC2016
    ip netns exec "$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
}

# load_module SYSTEM: as a user whose PATH has nothing of Culvert's.
load_module() {
    PATH=${PATH#"$prefix/bin:"}
    # shellcheck source=/dev/null
    . "$1"
    module use "$prefix/share/modulefiles"
    module load culvert
}

# ran_on_culvert RANKS COMMAND...: a program that crashes without the shim, and has a report with Culvert.
ran_on_culvert() {
    OMPI_MCA_pml_culvert_report=1 succeeds on_node a timeout 100 "${@:2}" "$build/test/shim/calls" packs </dev/null
    has out "^culvert: paths taken by $1 rank"
    lacks out 'WARN|cannot be preloaded'
}

culverts_settings() {
    env | grep -E '^(OMPI_|PMIX_|PRTE_|LD_PRELOAD|PKG_CONFIG_PATH)' | sort
}

use_the_module() {
    culverts_settings >before
    local agent=OMPI_MCA_orte_fork_agent
    [[ $ompi_version = 4.* ]] || agent=PRTE_MCA_odls_base_exec_agent
    export "$agent=env AGENT=called" OMPI_MCA_pml=ob1
    load_module "$1"
    ran_on_culvert 1 env
    ran_on_culvert 2 mpirun -H a,b -x UCX_NET_DEVICES -x LD_LIBRARY_PATH -np 2
    succeeds on_node a mpirun -H b -np 1 printenv AGENT </dev/null
    [ "$(command -v culvert-info)" = "$prefix/bin/culvert-info" ]
    module unload culvert
    culverts_settings | diff before -

    printf '#!/bin/sh\necho "mpirun (Open MPI) 3.1.6"\n' >mpirun
    chmod +x mpirun
    PATH=$PWD:$PATH
    module load culvert >out 2>&1 || true
    tr -s ' \n' ' ' <out >unwrapped
    has unwrapped 'was built for Open MPI .* is 3.1.6'
    culverts_settings | diff before -
}

rig_cluster_environment_modules() { in_cluster use_the_module /usr/share/modules/init/bash; }
rig_cluster_lmod() { in_cluster use_the_module /usr/share/lmod/lmod/init/bash; }

# Each node has two GPUs, for whose device files any will do.
start_slurm() {
    local node
    mkdir state a b
    export SLURM_CONF=$PWD/slurm.conf
    cat >slurm.conf <<TEXT
ClusterName=rig
SlurmctldHost=a(198.18.0.1)
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
TmpFS=$PWD/%n
SlurmdLogFile=$PWD/%n.log
SlurmctldPidFile=$PWD/state/pid
SlurmdPidFile=$PWD/%n/pid
NodeName=a NodeAddr=198.18.0.1 CPUs=2 Gres=gpu:2
NodeName=b NodeAddr=198.18.0.2 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=a,b Default=YES
TEXT
    # This plug-in touches no cgroup unless it is asked to.
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    ln -s /dev/zero gpu0
    ln -s /dev/full gpu1
    echo "Name=gpu File=$PWD/gpu[0-1]" >gres.conf
    on_node a /usr/sbin/slurmctld -D >slurmctld.log 2>&1 &
    for node in a b; do
        on_node $node /usr/sbin/slurmd -D >/dev/null 2>&1 &
    done
    for _ in $(seq 100); do
        [ "$(on_node a sinfo -h -t idle -o %D 2>/dev/null)" != 2 ] || return 0
        sleep 0.2
    done
    tail slurmctld.log a.log b.log
    false
}

# under_srun ARGUMENT...
under_srun() {
    succeeds on_node a timeout 100 srun --mpi=pmix "$@" </dev/null
}

use_slurm() {
    start_slurm
    (
        eval "$(culvert-run --env)"
        OMPI_MCA_pml=culvert ran_on_culvert 2 srun --mpi=pmix -N 2 "$prefix/lib/culvert/start-rank"
    )
    load_module /usr/share/modules/init/bash
    ran_on_culvert 4 srun --mpi=pmix -N 2 -n 4

    OMPI_MCA_mca_base_envar_file_prefix=$tests/tune/format-1.conf \
        under_srun -N 2 "$build/test/tune/parameters" show eager_limit pipeline_size
    has out '^eager_limit=16384 pipeline_size=65536 '

    # The tools know their rank, and take a GPU by their place in the node.
    export CULVERT_SIM_GPUS=2
    under_srun -N 2 -n 4 culvert-bench --csv --time 0 --start 4k allreduce:1m
    count out ',right,' 2
    under_srun -N 2 -n 4 culvert-info --json
    count out '"gpus"' 2

    local job=(-N 1 -n 2 --gpus-per-task 1 culvert-bench --no-floor --time 0 pingpong:4m)
    OMPI_MCA_pml_culvert_report=1 under_srun "${job[@]}"
    has out '^    ipc +16 '
    # The rig has no cgroups, so the simulated driver refuses what one would.
    CULVERT_SIM_PEER_ACCESS=0 under_srun "${job[@]}"
    count out '^culvert: .*slower path staged.*--gpus-per-task.*--gres-flags=allow-task-sharing' 1
}

rig_cluster_slurm() { in_cluster use_slurm; }
