bin_PROGRAMS += culvert-info
dist_man1_MANS += docs/man/culvert-info.1
culvert_info_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS) -DCOMPONENT_FOLDER='"$(componentdir)"'
culvert_info_LDADD = libculvert.la libtools.la
culvert_info_SOURCES = \
	src/tools/info/check.c \
	src/tools/info/check.h \
	src/tools/info/check_output.c \
	src/tools/info/finding.c \
	src/tools/info/finding.h \
	src/tools/info/gpus.c \
	src/tools/info/main.c \
	src/tools/info/network.c \
	src/tools/info/partner.c \
	src/tools/info/partner.h \
	src/tools/info/routes.c \
	src/tools/info/software.c \
	src/tools/info/survey.h \
	src/tools/info/survey_json.c \
	src/tools/info/survey_text.c \
	src/tools/info/text.c \
	src/tools/info/text.h
