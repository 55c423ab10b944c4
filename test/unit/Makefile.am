if HAVE_CMOCKA
check_LTLIBRARIES += libunit.la
libunit_la_CPPFLAGS = $(AM_CPPFLAGS) -DSIMULATED_DRIVER='"$(abs_builddir)/.libs/libcuda.so.1"'
libunit_la_SOURCES = \
	test/unit/device.c \
	test/unit/device.h \
	test/unit/model.c \
	test/unit/model.h \
	test/unit/network.c \
	test/unit/network.h \
	test/unit/unit.h
UNIT_LIBS = libunit.la libculvert.la -lcmocka

check_PROGRAMS += test/unit/test_agreement
test_unit_test_agreement_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_delegated_copies
test_unit_test_delegated_copies_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_exports
test_unit_test_exports_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_layouts
test_unit_test_layouts_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_link_model
test_unit_test_link_model_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_memory
test_unit_test_memory_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_p2p
test_unit_test_p2p_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_parameters
test_unit_test_parameters_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_ring
test_unit_test_ring_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_route
test_unit_test_route_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_schedules
test_unit_test_schedules_SOURCES = test/unit/playback.c test/unit/playback.h test/unit/test_schedules.c
test_unit_test_schedules_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_topology
test_unit_test_topology_CPPFLAGS = $(test_unit_test_parameters_CPPFLAGS) $(UCX_CPPFLAGS)
test_unit_test_topology_LDADD = $(UNIT_LIBS)
EXTRA_DIST += test/unit/topologies
test_unit_test_parameters_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_FOLDER='"$(abs_srcdir)"'

# test_p2p again, each time with one safeguard taken out. test/commands/tools.sh sees it fail.
check_PROGRAMS += test/unit/without_credit test/unit/without_reordering
test_unit_without_credit_SOURCES = test/unit/test_p2p.c
nodist_test_unit_without_credit_SOURCES = without_credit.c
test_unit_without_credit_LDADD = $(UNIT_LIBS)
test_unit_without_reordering_SOURCES = test/unit/test_p2p.c
nodist_test_unit_without_reordering_SOURCES = without_reordering.c
test_unit_without_reordering_LDADD = $(UNIT_LIBS)
CLEANFILES += without_credit.c without_reordering.c

without_credit.c: src/p2p/send.c
	$(AM_V_GEN)sed -e 's/!culvert_peer_has_credit(peer, bytes)/false/' \
		-e 's/refusal == CULVERT_REASON_NO_CREDIT/& \&\& (refusal = CULVERT_REASON_NONE)/' \
		$(srcdir)/src/p2p/send.c >$@
without_reordering.c: src/p2p/message.c
	$(AM_V_GEN)sed 's/if (lead != 0)/if (false)/' $(srcdir)/src/p2p/message.c >$@

# It needs clang, and the library built with -fsanitize=fuzzer-no-link.
EXTRA_PROGRAMS = test/unit/fuzz_header
test_unit_fuzz_header_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
test_unit_fuzz_header_LDADD = $(UNIT_LIBS)
endif
