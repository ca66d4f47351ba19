# What "make test SANITIZE=1" adds to the build. Read it after the Makefile.

WRAPPED = MemoryContextAlloc MemoryContextAllocZero MemoryContextStrdup palloc palloc0 psprintf pstrdup

SHLIB_LINK += test/sanitize/memory.o $(WRAPPED:%=-Wl,--wrap=%)
$(shlib): test/sanitize/memory.o
test/sanitize/memory.o: CFLAGS += $(CFLAGS_SL)

# Preloaded, this starts the sanitizer before any other library. If it starts inside
# p11-kit's call of newlocale(), the server deadlocks on the C library's locale lock.
bulkload_sanitize_first.so:
	$(CC) $(COPT) $(CFLAGS_SL) -shared -Wl,-z,initfirst -o $@ -x c /dev/null

.PHONY: install-sanitizer
install: install-sanitizer
install-sanitizer: bulkload_sanitize_first.so installdirs
	$(INSTALL_SHLIB) $< '$(DESTDIR)$(pkglibdir)'
