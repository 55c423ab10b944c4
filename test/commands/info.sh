# shellcheck shell=bash disable=SC2154
# culvert-info.

# survey ARGUMENT...: on the chosen driver, and without mpirun. A test may set the array `within`.
survey() {
    local libraries=${LD_LIBRARY_PATH:-}
    [ "$driver" != sim ] || libraries=$prefix/lib/culvert/sim${libraries:+:$libraries}
    LD_LIBRARY_PATH=$libraries timeout -k 5 200 "${within[@]}" culvert-info "$@"
}

# Turns JSON into the file "facts", with lines such as gpus.0.ipc.works=true. Every key must be in
# the manual, and every "no" must have a cause and a cure.
list_facts() {
    command -v python3 >/dev/null || skip "it needs python3, to read JSON"
    # shellcheck disable=SC2016
    python3 -c '
import json, sys
manual = open(sys.argv[1]).read()
def walk(path, value):
    if isinstance(value, dict):
        assert value.get("works") is not False or (value["cause"] and value["cure"]), path
        named_freely = path[-1:] in (["parameters"], ["not_by"], ["unavailable"])
        for key, member in value.items():
            assert named_freely or "`" + key + "`" in manual, key + " is not in the manual"
            walk(path + [key], member)
    elif isinstance(value, list):
        for index, member in enumerate(value):
            walk(path + [str(index)], member)
    else:
        print(".".join(path) + "=" + (value if isinstance(value, str) else json.dumps(value)))
walk([], json.load(open(sys.argv[2])))' "$tests/../docs/info.md" "$1" >facts
}

# Leaves the text in "out", and the JSON in "facts".
survey_both_ways() {
    survey "$@" >out
    lacks out '.{80}'
    survey --json "$@" >json
    list_facts json
}

# facts REGEX...: each is a whole line.
facts() {
    local fact
    for fact; do
        has facts "^$fact\$"
    done
}

needs_sim() {
    [ "$driver" = sim ] || skip "it needs the simulated driver"
}

test_info_explains_itself() {
    succeeds culvert-info --help
    has out '--check'
    lacks out '.{80}'
    succeeds culvert-info --version
    has out '^culvert-info [0-9]'
    fails culvert-info --fast
    has out '"--fast" is not an option'
    fails culvert-info --mca pml_culvert_paths
    has out 'takes a name and a value'
    fails culvert-info --mca btl_smcuda_use_cuda_ipc 0
    has out "btl_smcuda_use_cuda_ipc is not one of Culvert's"
    fails culvert-info --mca pml_culvert_path ipc
    has out 'The nearest is pml_culvert_paths'
    fails culvert-info --mca pml_culvert_paths ipc,fast
    has out 'pml_culvert_paths cannot be "ipc,fast"'
    fails sh -c 'culvert-info >/dev/full'
    has out 'standard output: No space left'
}

test_info_works_with_no_driver() {
    ! has_real_driver || skip "this machine has a CUDA driver"
    driver=none
    survey_both_ways
    has out 'CUDA IPC +no \[1\]'
    has out '\[1\]  libcuda.so.1 cannot be loaded'
    facts cuda_driver.usable.works=false open_mpi.usable.works=true ucx.usable.works=true \
        "open_mpi.version=$ompi_version"
    lacks facts '^gpus'
}

test_info_works_with_no_gpu() {
    CUDA_VISIBLE_DEVICES='' survey_both_ways
    facts 'cuda_driver.usable.cause=cuInit: CUDA_ERROR_NO_DEVICE' 'cuda_driver.usable.cure=.*CUDA_VISIBLE_DEVICES.*'
}

test_info_tries_what_the_gpu_claims() {
    survey_both_ways
    has out 'CUDA IPC +yes$'
    facts gpus.0.{ipc,vmm}.{claimed,works}=true 'gpus.0.uuid=GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}' \
        gpus.0.paths.device.same_node.path=ipc gpus.0.paths.imported.same_node.path=ipc-bounce
}

test_info_tells_claims_from_trials() {
    needs_sim
    survey_both_ways
    facts gpus.0.fabric.claimed=true gpus.0.fabric.works=false 'gpus.0.fabric.cause=.*NOT_PERMITTED.*' \
        gpus.0.dmabuf.works=true gpus.0.mps.works=false gpus.0.other_gpus.works=null
    has out '^  0 .* yes/yes +yes/yes +yes/no \[[0-9]\] +yes/yes$'
    touch control
    CUDA_MPS_PIPE_DIRECTORY=$PWD CULVERT_SIM_FAIL=cuIpcOpenMemHandle,cuMemGetHandleForAddressRange survey_both_ways
    has out 'CUDA IPC +no'
    facts gpus.0.{mps,ipc,dmabuf}.{claimed=true,works=false} gpus.0.vmm.works=true \
        'gpus.0.ipc.cause=in a second process, cuIpcOpenMemHandle: CUDA_ERROR_UNKNOWN'
    CULVERT_SIM_MPS=1 CULVERT_SIM_FABRIC=1 CULVERT_SIM_GPUS=2 survey_both_ways
    facts gpus.1.{mps,fabric,other_gpus}.works=true gpus.1.paths.device.other_node.path=ipc-bounce
    CULVERT_SIM_PEER_ACCESS=0 CULVERT_SIM_GPUS=2 survey_both_ways
    facts gpus.0.other_gpus.{claimed,works}=false 'gpus.0.other_gpus.cause=GPU 1 cannot map .*'
    CULVERT_SIM_FAIL=cuMemAlloc=2 survey_both_ways
    facts gpus.0.usable.works=false 'gpus.0.usable.cause=.*OUT_OF_MEMORY' gpus.0.ipc.works=null gpus.0.paths=null
}

test_info_survives_a_ucx_that_does_not_start() {
    UCX_TLS=none survey_both_ways 2>errors
    facts ucx.usable.works=false gpus.0.ipc.works=true
}

test_info_answers_for_the_parameters_given() {
    survey_both_ways --mca pml_culvert_paths ^ipc
    has out 'pml_culvert_paths = \^ipc'
    facts gpus.0.paths.device.same_node.{path=ipc-bounce,'not_by.ipc=switched off.*'} \
        gpus.0.paths.device_without_ipc.same_node.path=staged paths_allow_gpudirect_rdma=true
    mkdir .openmpi
    echo 'pml_culvert_paths = ipc,staged' >.openmpi/mca-params.conf
    HOME=$PWD survey_both_ways
    rm -r .openmpi
    has out 'With IPC off, GPUDirect RDMA is not used'
    facts parameters.pml_culvert_paths=ipc,staged paths_allow_gpudirect_rdma=false \
        'gpus.0.gpudirect_rdma.cause=switched off by pml_culvert_paths'
}

# write_port DEVICE STATE LINK_LAYER GID
write_port() {
    local port=class/infiniband/$1/ports/1
    mkdir -p "$port/gids" "$port/gid_attrs/types"
    echo "$2" >"$port/state"
    echo "$3" >"$port/link_layer"
    echo "$4" >"$port/gids/3"
    echo 'RoCE v2' >"$port/gid_attrs/types/3"
}

# The made-up server, with the simulated GPUs in the place of its own.
test_info_shows_ports_and_distances() {
    needs_sim
    unshare --mount true || skip "it needs the right to make namespaces"
    local gpu=0 bus
    cp "$tests/unit/topologies/server.xml" server.xml
    cp -a /sys/class class 2>/dev/null || true
    rm -rf class/infiniband
    for bus in 13 15 23 25 33 35 43 45; do
        sed -i "s/0000:$bus:00.0/fff0:0$gpu:00.0/" server.xml
        write_port "mlx5_$gpu" '4: ACTIVE' Ethernet "0000:0000:0000:0000:0000:ffff:c612:000$gpu"
        gpu=$((gpu + 1))
    done
    write_port mlx5_1 '2: INIT' InfiniBand fe80:0000:0000:0000:0002:c903:0000:0001
    write_port mlx5_2 '4: ACTIVE' Ethernet 0000:0000:0000:0000:0000:0000:0000:0000
    within=(unshare --mount sh -c 'mount --bind class /sys/class && exec "$@"' sh)
    HWLOC_XMLFILE=server.xml CULVERT_SIM_GPUS=8 UCX_NET_DEVICES=lo,mlx5_0,mlx5_1,mlx5_2,mlx5_4 survey_both_ways 2>errors
    has out '^  mlx5_1:1 +InfiniBand +INIT +1 +no/no \['
    has out '^  mlx5_0:1 +(switch\* +){2}(socket\* +){2}(any +){3}any$'
    facts ports.0.gids.0.{index=3,'type=RoCE v2',address=::ffff:198.18.0.0} \
        ports.0.usable.{claimed=true,works=false,'cause=UCX cannot open mlx5_0:1'} \
        'ports.1.usable.cure=.*subnet manager.*' 'ports.2.usable.cure=.*IP address' \
        'ports.3.usable.cause=UCX_NET_DEVICES leaves the port out' \
        gpus.5.ports.4.{distance=switch,chosen=true} gpus.5.ports.0.{distance=any,chosen=false}
}

# check_by_json RANKS: leaves "MEMORY FROM TO PATH" for each message in "messages".
check_by_json() {
    launch -np "$1" culvert-info --check --json >json
    list_facts json
    facts correct=true
    sed -En 's/^messages\.[0-9]+\.(memory|from|to|path)=//p' facts | xargs -n 4 >messages
}

test_info_checks_every_kind_of_memory() {
    succeeds launch -np 2 culvert-info --check
    grep -v '^culvert-run' out >table
    lacks table '.{80}|WRONG'
    has table '^Memory: host, pinned$'
    has table '^Memory: device, imported, pool-fd, vmm-fd, vmm-chunks'
    has table '^  0 +local +ipc$'
    has table '^  1 +ipc-bounce +local$'
    has table '^The data of all 4[48] messages was right'
}

# Whatever is broken, the check takes the paths that the survey foretells.
test_info_foretells_the_paths_that_are_taken() {
    needs_sim
    local case path
    for case in cuIpcOpenMemHandle:ipc-bounce cuIpcGetMemHandle,cuMemImportFromShareableHandle:staged; do
        export CULVERT_SIM_FAIL=${case%:*}
        path=${case#*:}
        survey_both_ways
        facts "gpus.0.paths.device.same_node.path=$path"
        check_by_json 2
        has messages "^device 0 1 $path\$"
        facts 'ranks.0.unavailable.imported=cuIpc.*'
    done
}

test_info_checks_ranks_with_and_without_a_gpu() {
    needs_sim
    # shellcheck disable=SC2016
    launch -np 6 sh -c '[ "$OMPI_COMM_WORLD_RANK" -lt 2 ] || export CUDA_VISIBLE_DEVICES=; exec culvert-info --check' >out
    lacks out '.{80}'
    has out '^  5 +h +h +h +h +h +l$'
    has out '^  1 +i +l +- +- +- +-$'
    has out 'not available on 4 of 6 ranks \(rank 2: no GPU\)'
    has out 'ib=ipc-bounce'
}

test_info_notices_wrong_data() {
    OMPI_MCA_odls_base_sigkill_timeout=0 fails launch -np 2 \
        env "LD_PRELOAD=$build/test/shim/.libs/saboteur.so" culvert-info --check
    has out '^  0 +local +WRONG$'
    has out '^  1 +ipc +local$'
    has out '^The data of 1[12] of 4[48] messages was WRONG'
}

test_info_checks_only_under_culvert() {
    OMPI_MCA_odls_base_sigkill_timeout=0 fails launch --mca pml ob1 -np 1 culvert-info --check
    has out 'does not run on Culvert'
}
