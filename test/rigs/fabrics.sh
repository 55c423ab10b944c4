# shellcheck shell=bash disable=SC2034,SC2154
# What a job across nodes says of a NIC that it does not use. The NICs are made up, in /sys/class.

make_port() {
    local port=class/infiniband/$1/ports/1
    mkdir -p "$port/gids"
    echo '4: ACTIVE' >"$port/state"
    echo InfiniBand >"$port/link_layer"
    echo fe80:0000:0000:0000:0000:0000:0000:0001 >"$port/gids/0"
}

# says REGEX: once for the job, and nothing else.
says() {
    launch_from_the_first_node a:2,b
    placement=(-H "a:2,b")
    [ -z "${UCX_NET_DEVICES:-}" ] || placement+=(-x UCX_NET_DEVICES)
    mkdir -p class/net
    # shellcheck disable=SC2016
    succeeds launch "${@:2}" -np 3 unshare --mount sh -c \
        'mount --bind /sys/class/net class/net && mount --rbind class /sys/class && exec "$@"' sh \
        culvert-bench --memory host --time 0 allreduce:8
    count out '^culvert: ' 1
    has out "$1.*Using TCP between nodes"
}

name_each_cause() {
    unset UCX_NET_DEVICES
    says 'no RDMA device that UCX drives'
    make_port mlx5_0
    UCX_NET_DEVICES=data says 'UCX_NET_DEVICES=data leaves out the RDMA port mlx5_0:1'
    says 'UCX_TLS=tcp,sm,self leaves out the RDMA port mlx5_0:1' -x UCX_TLS=tcp,sm,self
    says 'UCX [0-9.]+ has no transport for the RDMA port mlx5_0:1'
    mkdir -p class/cxi/cxi0
    says "UCX has no transport for this node's Slingshot NIC"
}

rig_a_job_over_tcp_says_why() { in_namespaces name_each_cause; }
