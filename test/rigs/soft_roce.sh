# shellcheck shell=bash disable=SC2154
# Real RDMA on an Ethernet link layer, by Soft-RoCE in a guest that has no other network. Its two ranks
# have a host name each. GPUDirect is emulated by verbs_shim.c. The guest starts once, and runs all the
# trials; each is then counted as a test.

# NAME UCX SHIM PATHS...: the paths are the arguments of takes_the_expected_paths.
soft_roce_trials='
debian_neither            debian none                     staged staged staged
debian_peermem            debian peermem                  rdma_peermem rdma_bounce rdma_peermem
debian_both               debian dmabuf,peermem           rdma_peermem rdma_bounce rdma_peermem
debian_registration_fails debian broken-peermem           staged staged staged
debian_fails_above_a_size debian peermem,small-bar        rdma_peermem rdma_bounce rdma_bounce
conda_neither             conda  none                     staged staged staged
conda_dmabuf              conda  dmabuf                   rdma_dmabuf rdma_bounce rdma_dmabuf
conda_peermem             conda  peermem                  rdma_peermem rdma_bounce rdma_peermem
conda_both                conda  dmabuf,unwanted-peermem  rdma_dmabuf rdma_bounce rdma_dmabuf
conda_dmabuf_fails        conda  broken-dmabuf,peermem    rdma_peermem rdma_bounce rdma_peermem
conda_registration_fails  conda  broken-dmabuf,broken-peermem staged staged staged
conda_fails_above_a_size  conda  dmabuf,small-bar         rdma_dmabuf rdma_bounce rdma_bounce
debian_reads_fail         debian peermem,unreadable       staged staged staged unforeseen
conda_reads_fail          conda  dmabuf,unreadable        staged staged staged unforeseen
debian_port_down          debian peermem                  staged staged staged
'

# These run in the guest.

packets_sent() {
    cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts
}

# guest_survey SHIM DMABUF PEER_MEMORY PATH: what culvert-info has to say of the port, and of IPC off.
guest_survey() {
    CULVERT_SHIM=$1 LD_PRELOAD=$build/test/rigs/.libs/verbs_shim.so survey >/run/out
    cat /run/out
    has /run/out "^  rxe0:1 +Ethernet +ACTIVE +[1-9] +yes/yes +$2( \[[0-9]\])? +$3"
    has /run/out "with IPC off +staged +$4"
    has /run/out 'GPUDirect RDMA is still used between nodes'
}

guest_trial() {
    local before
    unset UCX_NET_DEVICES
    if [ "$2" = conda ]; then
        export LD_LIBRARY_PATH=/run/conda:$build/test/rigs/.libs UCX_MEM_CUDA_HOOK_MODE=none
    fi
    [[ $1 != *port_down ]] || ip link set d0 down
    before=$(packets_sent)
    # shellcheck disable=SC2016
    launch --mca pml_culvert_report 1 -x "CULVERT_SHIM=$3" -H a,b -np 2 env "LD_PRELOAD=$build/test/rigs/.libs/verbs_shim.so" \
        "$build/test/mpi/network" takes_the_expected_paths "${@:4}" >/run/out 2>&1 || { cat /run/out && false; }
    cat /run/out
    if [[ $1 = *port_down ]]; then
        [ "$(grep -c 'the port rxe0:1 is DOWN. Check its cable.*Using TCP' /run/out)" -eq 2 ]
        return
    fi
    has /sys/class/infiniband/rxe0/ports/1/link_layer Ethernet
    [[ $1 != *registration_fails ]] || has /run/out 'a trial registration on rxe0:1 failed'
    [[ $1 != *neither ]] || has /run/out 'Not by dma-buf: .*. Not by peer memory: .*modprobe nvidia_peermem'
    [[ $1 != *reads_fail ]] || [ "$(grep -c 'RDMA on rxe0:1 from process . failed .*Staging' /run/out)" -eq 2 ]
    [ "$1" != conda_dmabuf ] || guest_survey "$3" yes/yes no/- rdma-dmabuf
    [ "$1" != conda_dmabuf_fails ] || guest_survey "$3" yes/no yes/yes rdma-peermem
    # Each way, over 600 KiB go in packets of at most 4 KiB.
    echo "# $1: $(($(packets_sent) - before)) RoCE packets"
    [ $(($(packets_sent) - before)) -gt 300 ]
}

guest_job() {
    local name rest
    hostname a
    ip link set lo up
    ip link add d0 mtu 9000 type dummy
    ip address add 198.18.0.1/24 dev d0
    ip link set d0 up
    rdma link add rxe0 type rxe netdev d0
    ulimit -l unlimited
    mkdir /run/conda
    ln -s "$build"/rigs/ucx/lib/{libuc[mpst].so.0,libibverbs.so.1,librdmacm.so.1} /run/conda
    export TMPDIR=/run HOME=/run
    use_test_agent
    # Fewer components start sooner, and these would load another verbs library.
    export OMPI_MCA_btl=self OMPI_MCA_mtl=^ofi,psm,psm2 OMPI_MCA_osc=pt2pt
    small_sizes 0
    while read -r name rest; do
        # shellcheck disable=SC2086
        (set -e && guest_trial "$name" $rest) >"/run/shared/$name.log" 2>&1
        echo $? >"/run/shared/$name.status"
    done </run/shared/trials
}

# These run on the host.

refuse_guest() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
    command -v qemu-system-x86_64 >/dev/null || skip "it needs qemu-system-x86"
    [ -e "$build/test/rigs/.libs/verbs_shim.so" ] || skip "it needs libibverbs-dev"
    [ -e "$build/rigs/initrd" ] || skip "it needs the kernel that test/rigs/fetch gets"
    [ "$1" = debian ] || [ -e "$build/rigs/ucx/lib/libucp.so.0" ] || skip "it needs micromamba, to get UCX 1.22"
}

run_guest() {
    {
        echo "export PATH=$prefix/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        declare -p tests build prefix driver ompi_version
        declare -f
        echo ". '$tests/environment.sh' && guest_job"
    } >"$1/job"
    # Under KVM the guest hangs.
    timeout -k 2 900 qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 2 -m 2G -nic none -display none -vga none \
        -monitor none -serial "file:$1/serial" -no-reboot -kernel "$build/rigs/vmlinuz" -initrd "$build/rigs/initrd" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off" \
        -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$1,mount_tag=shared,security_model=none" </dev/null
}

run_soft_roce() {
    local shared=$scratch/guest name ucx rest
    mkdir "$shared"
    while read -r name ucx rest; do
        if [ -n "$name" ] && is_chosen "rigs soft_roce $name"; then
            if (refuse_guest "$ucx") >"$log"; then
                echo "$name $ucx $rest"
            else
                record "rigs soft_roce $name" 77 >&3
            fi
        fi
    done 3>&1 >"$shared/trials" <<<"$soft_roce_trials"
    [ ! -s "$shared/trials" ] || run_guest "$shared" >"$shared/qemu" 2>&1
    while read -r name rest; do
        cat "$shared"/{qemu,serial,console,"$name.log"} >"$log" 2>&1
        record "rigs soft_roce $name" "$(cat "$shared/$name.status" 2>/dev/null || echo 1)"
        grep '^# ' "$log"
    done <"$shared/trials"
}
