# shellcheck shell=bash
# How tests run Open MPI.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# With more threads than cores, a spinning rank would starve the one that it waits for.
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
export OMPI_MCA_mpi_yield_when_idle=1
# Without an RDMA port, this component of Open MPI 5 prints an error for each new window.
export OMPI_MCA_osc=^ucx
# Test traffic stays on this machine.
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo
export OMPI_MCA_btl=^ofi,openib,uct OMPI_MCA_mtl=^ofi
