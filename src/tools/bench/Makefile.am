bin_PROGRAMS += culvert-bench
culvert_bench_LDADD = libtools.la
culvert_bench_SOURCES = \
	src/tools/bench/bare.c \
	src/tools/bench/bench.h \
	src/tools/bench/churn.c \
	src/tools/bench/collectives.c \
	src/tools/bench/datatypes.c \
	src/tools/bench/halos.c \
	src/tools/bench/halves.c \
	src/tools/bench/image.S \
	src/tools/bench/kernels.h \
	src/tools/bench/main.c \
	src/tools/bench/measure.c \
	src/tools/bench/messages.c \
	src/tools/bench/one_sided.c \
	src/tools/bench/overlap.c \
	src/tools/bench/passes.c \
	src/tools/bench/passes.h \
	src/tools/bench/scratch_floors.c \
	src/tools/bench/series.c \
	src/tools/bench/streams.c
EXTRA_DIST += src/tools/bench/kernels.cu
CLEANFILES += bench.fatbin

bench.fatbin: src/tools/bench/kernels.cu src/tools/bench/kernels.h src/engine/kernels/block.cuh
	$(AM_V_GEN)$(COMPILE_FATBIN) -o $@ $(srcdir)/src/tools/bench/kernels.cu
BENCH_IMAGE = src/tools/bench/image.$(OBJEXT)
$(BENCH_IMAGE): bench.fatbin

if HAVE_CMOCKA
check_PROGRAMS += test/unit/test_passes
test_unit_test_passes_SOURCES = src/tools/bench/passes.c src/tools/common/times.c test/unit/test_passes.c
test_unit_test_passes_LDADD = -lcmocka
endif
