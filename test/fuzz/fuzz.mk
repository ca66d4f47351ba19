# Builds bulkload_fuzz.so, a module for test/t/050_fuzz.pl. Read it after the Makefile.
.PHONY: install-fuzzer

SANITIZE = -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
TESTED = $(wildcard src/source/decode*.c src/source/block_*.c)
FUZZ_OBJS = $(patsubst %.c,%.fuzz.o,$(TESTED) src/util/json.c $(wildcard test/fuzz/*.c))

# The sanitizer cannot see the ends of palloc's chunks; see memory.c.
$(TESTED:.c=.fuzz.o): SANITIZE += $(foreach name,palloc palloc0 initStringInfo \
	enlargeStringInfo appendBinaryStringInfo,-D$(name)=exact_$(name))

%.fuzz.o: %.c $(wildcard src/*.h src/*/*.h test/fuzz/*.h) test/fuzz/fuzz.mk
	$(CC) $(CFLAGS) $(CPPFLAGS) $(CFLAGS_SL) $(SANITIZE) -c -o $@ $<

bulkload_fuzz.so: $(FUZZ_OBJS)
	$(CC) $(SANITIZE) -shared -o $@ $^ -llz4 -lzstd -Wl,--version-script=src/exports.map

# Preloaded, this starts the sanitizer before any other library. If it starts inside
# p11-kit's call of newlocale(), the server deadlocks on the C library's locale lock.
bulkload_fuzz_first.so:
	$(CC) $(SANITIZE) $(CFLAGS_SL) -shared -Wl,-z,initfirst -o $@ -x c /dev/null

install-fuzzer: bulkload_fuzz.so bulkload_fuzz_first.so
	$(INSTALL_SHLIB) $^ '$(DESTDIR)$(pkglibdir)'
