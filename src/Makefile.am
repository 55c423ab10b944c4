noinst_LTLIBRARIES += libculvert.la
libculvert_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS) $(HWLOC_CPPFLAGS)
libculvert_la_CFLAGS = $(AM_CFLAGS) $(LTO)
libculvert_la_LIBADD = $(UCX_LIBS) $(HWLOC_LIBS) -ldl
libculvert_la_SOURCES = \
	src/base/completion.h \
	src/base/form.h \
	src/base/free_list.h \
	src/base/json.c \
	src/base/json.h \
	src/base/layout.c \
	src/base/layout.h \
	src/base/list.h \
	src/base/log.c \
	src/base/log.h \
	src/base/parameters.c \
	src/base/parameters.h \
	src/base/path.c \
	src/base/path.h \
	src/base/quantity.c \
	src/base/quantity.h \
	src/base/run.h \
	src/base/status.c \
	src/base/status.h \
	src/base/table.c \
	src/base/table.h \
	src/base/trace.c \
	src/base/trace.h \
	src/base/tuning.h \
	src/base/util.h \
	src/base/view.c \
	src/base/view.h \
	src/base/worker.c \
	src/base/worker.h \
	src/coll/algorithms/algorithms.h \
	src/coll/algorithms/allgather.c \
	src/coll/algorithms/allreduce.c \
	src/coll/algorithms/bcast.c \
	src/coll/algorithms/exchange.c \
	src/coll/algorithms/planner.c \
	src/coll/algorithms/planner.h \
	src/coll/algorithms/reduce.c \
	src/coll/algorithms/reduce_scatter.c \
	src/coll/algorithms/scan.c \
	src/coll/algorithms/spread.c \
	src/coll/buffer_info.c \
	src/coll/buffer_info.h \
	src/coll/collective.h \
	src/coll/executor.c \
	src/coll/executor.h \
	src/coll/expose.c \
	src/coll/expose.h \
	src/coll/fallback.c \
	src/coll/group.c \
	src/coll/group.h \
	src/coll/local_reduce.c \
	src/coll/local_reduce.h \
	src/coll/operation.c \
	src/coll/operation.h \
	src/coll/placement.c \
	src/coll/placement.h \
	src/coll/runner.c \
	src/coll/runner.h \
	src/coll/schedule.c \
	src/coll/schedule.h \
	src/coll/scratch.c \
	src/coll/scratch.h \
	src/coll/task.c \
	src/coll/task.h \
	src/coll/team_round.c \
	src/coll/team_round.h \
	src/cuda/driver.c \
	src/cuda/driver.h \
	src/cuda/fabric.c \
	src/cuda/fabric.h \
	src/cuda/gpu.c \
	src/cuda/gpu.h \
	src/cuda/host_function.c \
	src/cuda/host_function.h \
	src/cuda/idle.c \
	src/cuda/idle.h \
	src/cuda/image.S \
	src/cuda/sync_memops.c \
	src/cuda/sync_memops.h \
	src/engine/copy.c \
	src/engine/copy_now.c \
	src/engine/device.h \
	src/engine/driver_copy.c \
	src/engine/engine.c \
	src/engine/engine.h \
	src/engine/image.S \
	src/engine/launch.c \
	src/engine/queue.c \
	src/engine/queue.h \
	src/engine/run_tables.c \
	src/engine/run_tables.h \
	src/engine/stream.c \
	src/engine/stream.h \
	src/memory/bounce.c \
	src/memory/bounce.h \
	src/memory/buffer.c \
	src/memory/buffer.h \
	src/memory/chunks.c \
	src/memory/chunks.h \
	src/memory/closer.c \
	src/memory/closer.h \
	src/memory/exports.c \
	src/memory/exports.h \
	src/memory/fd_server.c \
	src/memory/fd_server.h \
	src/memory/handle.h \
	src/memory/host.c \
	src/memory/host.h \
	src/memory/import.c \
	src/memory/import.h \
	src/memory/mappings.c \
	src/memory/mappings.h \
	src/memory/pinned.c \
	src/memory/pinned.h \
	src/memory/pool_import.c \
	src/memory/pool_import.h \
	src/memory/staging_pool.c \
	src/memory/staging_pool.h \
	src/memory/trial.c \
	src/memory/trial.h \
	src/p2p/account.c \
	src/p2p/account.h \
	src/p2p/attach.c \
	src/p2p/attach.h \
	src/p2p/channel.c \
	src/p2p/connections.c \
	src/p2p/connections.h \
	src/p2p/context.c \
	src/p2p/context.h \
	src/p2p/delegated_copy.h \
	src/p2p/delegated_copy_asking.c \
	src/p2p/delegated_copy_running.c \
	src/p2p/eager_ipc.c \
	src/p2p/eager_ipc.h \
	src/p2p/fetch.c \
	src/p2p/incoming.c \
	src/p2p/landing.c \
	src/p2p/local.c \
	src/p2p/mailboxes.c \
	src/p2p/mailboxes.h \
	src/p2p/match.c \
	src/p2p/match.h \
	src/p2p/message.c \
	src/p2p/message.h \
	src/p2p/note.c \
	src/p2p/note.h \
	src/p2p/outgoing.c \
	src/p2p/p2p.h \
	src/p2p/part.c \
	src/p2p/peer.c \
	src/p2p/peer.h \
	src/p2p/protocol.c \
	src/p2p/protocol.h \
	src/p2p/query.c \
	src/p2p/query.h \
	src/p2p/rdma.c \
	src/p2p/receive.c \
	src/p2p/request.c \
	src/p2p/request.h \
	src/p2p/send.c \
	src/p2p/share.c \
	src/p2p/share.h \
	src/p2p/stream.c \
	src/p2p/transfer.c \
	src/p2p/transfer.h \
	src/route/report.c \
	src/route/report.h \
	src/route/route.c \
	src/route/route.h \
	src/route/tally.c \
	src/route/tally.h \
	src/topology/nics.c \
	src/topology/nics.h \
	src/topology/topology.c \
	src/topology/topology.h \
	src/wire/gpudirect.c \
	src/wire/gpudirect.h \
	src/wire/mailboxes.h \
	src/wire/process.c \
	src/wire/process.h \
	src/wire/rdma_domain.c \
	src/wire/rdma_domain.h \
	src/wire/registrations.c \
	src/wire/registrations.h \
	src/wire/ring.c \
	src/wire/ring.h \
	src/wire/rings.c \
	src/wire/rings.h \
	src/wire/ucx.c \
	src/wire/ucx.h \
	src/wire/ucx_setup.c \
	src/wire/ucx_setup.h \
	src/wire/wire.h

KERNEL_FILES = \
	src/engine/kernels/arguments.h \
	src/engine/kernels/block.cuh \
	src/engine/kernels/copy.cuh \
	src/engine/kernels/float80.cuh \
	src/engine/kernels/grid.cuh \
	src/engine/kernels/kernels.cu \
	src/engine/kernels/operations.cuh \
	src/engine/kernels/reduce.cuh \
	src/engine/kernels/scatter.cuh \
	src/engine/kernels/total.cuh
EXTRA_DIST += $(KERNEL_FILES)
CLEANFILES += empty.fatbin kernels.fatbin

# Without fused multiply-adds, a complex product has the same bits on the GPU as on the host.
COMPILE_FATBIN = $(NVCC) -std=c++17 -fatbin -Xfatbin -compress-all --threads 0 --fmad=false \
	-I$(srcdir)/src $(NVCC_ARCHS) $(NVCCFLAGS)
kernels.fatbin: $(KERNEL_FILES) src/base/run.h
	$(AM_V_GEN)$(COMPILE_FATBIN) -o $@ $(srcdir)/src/engine/kernels/kernels.cu
# Named through a variable, since automake leaves out its own rule for a target that it sees here.
KERNEL_IMAGE = src/engine/libculvert_la-image.lo
$(KERNEL_IMAGE): kernels.fatbin
empty.fatbin:
	$(AM_V_GEN)$(NVCC) -fatbin $(NVCC_ARCHS) $(NVCCFLAGS) -o $@ -x cu /dev/null
EMPTY_IMAGE = src/cuda/libculvert_la-image.lo
$(EMPTY_IMAGE): empty.fatbin

include src/tools/Makefile.am
