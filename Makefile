MODULE_big = bulkload
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
PGFILEDESC = "bulkload - parallel, crash-safe table loads"

EXTENSION = bulkload
DATA = bulkload--1.0.sql

PG_CPPFLAGS = -I$(srcdir)/src -I$(libpq_srcdir)
SHLIB_LINK_INTERNAL = $(libpq)
SHLIB_LINK = -lm -llz4 -lzstd -Wl,--version-script=$(srcdir)/src/exports.map

# Nothing here is worth inlining into a query.
override with_llvm = no

# These goals install what they need, so they must work before pg_config exists.
SCRIPTED = demo test test-install bench chaos lint format dist deb

ifneq ($(filter-out $(SCRIPTED),$(or $(MAKECMDGOALS),all)),)
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error install PostgreSQL's server headers, or set PG_CONFIG to its pg_config)
endif
include $(PGXS)

$(OBJS): $(wildcard src/*.h src/*/*.h)

# PGXS's own would pass without testing anything.
installcheck:
	$(error the tests need servers of their own; run "make test")
endif

# Each script starts with the variables that it takes.
.PHONY: $(SCRIPTED)
$(SCRIPTED):
	@test/scripts/$@
