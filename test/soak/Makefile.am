check_PROGRAMS += test/soak/soak
test_soak_soak_LDADD = libharness.la
test_soak_soak_SOURCES = \
	test/soak/ballast.c \
	test/soak/circles.c \
	test/soak/collectives.c \
	test/soak/exchange.c \
	test/soak/faults.c \
	test/soak/footprint.c \
	test/soak/main.c \
	test/soak/message.c \
	test/soak/message.h \
	test/soak/options.c \
	test/soak/shelf.c \
	test/soak/soak.h \
	test/soak/watchdog.c \
	test/soak/worker.c
