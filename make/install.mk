# `make install` honours PREFIX and DESTDIR; `make dist` packs the files that git tracks.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
TARBALL := $(BUILD)/quantgap-$(VERSION).tar.gz

empty :=
pkg_config_path = $(subst $(empty) $(empty),\ ,$(1))
define PKG_CONFIG_FILE
libdir=$(call pkg_config_path,$(LIBDIR))
includedir=$(call pkg_config_path,$(INCLUDEDIR))

Name: quantgap
Description: What low precision does to a matrix product or to attention
Version: $(VERSION)
Cflags: -I$${includedir}
Libs: -L$${libdir} -lquantgap
Libs.private: $(LIBS)
endef

.PHONY: install dist
install: all $(BUILD)/quantgap.pc
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(TOOLS)
	install -D -m 755 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/lib/libquantgap.so
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/lib/libquantgap.a
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" include/quantgap.h
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)/quantgap" include/quantgap/*.h
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)/pkgconfig" $(BUILD)/quantgap.pc

$(BUILD)/quantgap.pc: $(SETTINGS) FORCE
	$(file >$@.new,$(PKG_CONFIG_FILE))
	@mv -f $@.new $@

dist: $(TARBALL)
$(TARBALL): FORCE
	@mkdir -p $(@D)
	git ls-files --error-unmatch -z . >$@.files
	tar --create --gzip --file $@ --owner=0 --group=0 --transform 's,^,quantgap-$(VERSION)/,S' --null --files-from $@.files
	@rm $@.files
