bin_PROGRAMS += culvert-tune
dist_man1_MANS += docs/man/culvert-tune.1

# The decisions, which need neither MPI nor a GPU.
TUNE_DECISIONS = \
	src/tools/tune/knobs.c \
	src/tools/tune/knobs.h \
	src/tools/tune/search.c \
	src/tools/tune/search.h
TUNE_LIVE = src/base/tuning.h src/tools/tune/live.c src/tools/tune/live.h

culvert_tune_LDADD = libtools.la -lm
culvert_tune_SOURCES = \
	$(TUNE_DECISIONS) \
	$(TUNE_LIVE) \
	src/tools/bench/bare.c \
	src/tools/bench/churn.c \
	src/tools/bench/collectives.c \
	src/tools/bench/image.S \
	src/tools/bench/measure.c \
	src/tools/bench/messages.c \
	src/tools/bench/scratch_floors.c \
	src/tools/tune/job.c \
	src/tools/tune/job.h \
	src/tools/tune/main.c \
	src/tools/tune/results.c \
	src/tools/tune/results.h \
	src/tools/tune/save.c \
	src/tools/tune/save.h

EXTRA_DIST += test/tune/format-1.conf
check_PROGRAMS += test/tune/parameters
test_tune_parameters_SOURCES = $(TUNE_LIVE) test/tune/parameters.c
test_tune_parameters_LDADD = libharness.la

if HAVE_CMOCKA
check_PROGRAMS += test/unit/test_tune
test_unit_test_tune_SOURCES = $(TUNE_DECISIONS) src/tools/common/times.c test/unit/test_tune.c
test_unit_test_tune_LDADD = -lcmocka -lm
endif
