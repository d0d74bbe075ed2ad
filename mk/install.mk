# Installing and packaging. No installed file names the prefix, so the tree can be moved.

PREFIX ?= /usr/local
VERSION = $(shell sed -n 's/.*FUSEC_VERSION "\(.*\)"/\1/p' src/support/version.h)
INSTALL_ROOT = "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)"

# PREBUILT_FUSEC=path installs a compiler that is built already.
COMPILER_TO_BUILD = $(if $(PREBUILT_FUSEC),,$(BUILD)/fusec)

# $(call install_template,FILE.in,DESTINATION) fills in the version.
install_template = sed 's/@VERSION@/$(VERSION)/' $(1) | install -D -m 644 /dev/stdin $(INSTALL_ROOT)/$(2)

install: $(COMPILER_TO_BUILD)
	install -D -m 755 "$(or $(PREBUILT_FUSEC),$<)" $(INSTALL_ROOT)/bin/fusec
	install -D -m 644 -t $(INSTALL_ROOT)/share/fusec/emulator emulator/*.h
	install -D -m 644 -t $(INSTALL_ROOT)/share/cmake/fusec cmake/*.cmake
	install -D -m 644 -t $(INSTALL_ROOT)/share/doc/fusec LICENSE CHANGELOG.md $(wildcard docs/*.*)
	install -D -m 644 -t $(INSTALL_ROOT)/share/doc/fusec/example examples/cmake/*.*
	install -D -m 644 packaging/completion.bash $(INSTALL_ROOT)/share/bash-completion/completions/fusec
	$(call install_template,cmake/fusec-config-version.cmake.in,share/cmake/fusec/fusec-config-version.cmake)
	$(call install_template,packaging/fusec.pc.in,share/pkgconfig/fusec.pc)
	$(call install_template,packaging/fusec.1.in,share/man/man1/fusec.1)

uninstall:
	rm -f $(addprefix $(INSTALL_ROOT)/,bin/fusec share/bash-completion/completions/fusec)
	rm -f $(addprefix $(INSTALL_ROOT)/,share/pkgconfig/fusec.pc share/man/man1/fusec.1)
	rm -rf $(addprefix $(INSTALL_ROOT)/,share/fusec share/cmake/fusec share/doc/fusec)

deb: $(COMPILER_TO_BUILD)
	rm -rf $(BUILD)/deb
	$(MAKE) install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/fusec
	packaging/deb.sh $(BUILD)/deb $(VERSION)

.PHONY: install uninstall deb
