BUILD ?= build
CFLAGS ?= -O2 -g
BISON ?= bison
FLEX ?= flex
WARNINGS = -Wall -Wextra
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -ffp-contract=off -Isrc -I$(BUILD)/generated $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
LIBRARIES = -lcjson -ldl -lpthread -lm $(LDLIBS)

SOURCES := $(sort $(shell find src -name '*.c'))
DEVICE_HELPERS := $(sort $(wildcard src/backend/device/*.cuh))
HOST_HELPERS := $(sort $(wildcard src/backend/host/*.cuh))
PRELUDE := $(sort $(wildcard src/frontend/prelude/*.fus))
UNIT_SOURCES := $(sort $(wildcard tests/unit/*_test.c))

GENERATED = $(BUILD)/generated
GENERATED_HEADERS = $(GENERATED)/lexer.h $(GENERATED)/parser.h
GENERATED_OBJECTS = $(addprefix $(GENERATED)/,lexer.o parser.o prelude_text.o device_helpers_text.o host_helpers_text.o)
OBJECTS = $(SOURCES:src/%.c=$(BUILD)/objects/%.o) $(GENERATED_OBJECTS)
LIBRARY_OBJECTS = $(filter-out $(BUILD)/objects/driver.o,$(OBJECTS))
UNIT_TESTS = $(UNIT_SOURCES:tests/unit/%.c=$(BUILD)/tests/%)

all: $(BUILD)/fusec
unit-tests: $(UNIT_TESTS)

$(BUILD)/fusec: $(OBJECTS) | $(BUILD)/emulator
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LIBRARIES)

# `fusec --cpu-flags` looks beside the executable.
$(BUILD)/emulator:
	@mkdir -p $(@D)
	ln -sfnr emulator $@

$(BUILD)/tests/%_test: tests/unit/%_test.c $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP $(LDFLAGS) $< $(LIBRARY_OBJECTS) -o $@ $(LIBRARIES)

$(BUILD)/objects/%.o: src/%.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(GENERATED)/%.o: $(GENERATED)/%.c
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(filter $(BUILD)/objects/frontend/%,$(OBJECTS)) $(GENERATED)/lexer.o $(GENERATED)/parser.o: | $(GENERATED_HEADERS)

# A pattern rule with two targets makes both in one run.
$(GENERATED)/%.c $(GENERATED)/%.h: src/frontend/%.y
	@mkdir -p $(@D)
	$(BISON) -Wall --defines=$(GENERATED)/$*.h -o $(GENERATED)/$*.c $<

$(GENERATED)/%.c $(GENERATED)/%.h: src/frontend/%.l
	@mkdir -p $(@D)
	$(FLEX) --header-file=$(GENERATED)/$*.h -o $(GENERATED)/$*.c $<

# $(call embed,NAME,FILES) defines `const char NAME[]` as the files' text, with an empty line after each.
embed = { echo 'const char $(1)[] = ""'; for file in $(2); do cat $$file; echo; done | \
  od -An -v -tx1 | sed 's/  */\\x/g; s/.*/"&"/'; echo ';'; } > $@

# Each folder is a prerequisite so that removing a file counts as a change.
$(GENERATED)/prelude_text.c: $(PRELUDE) src/frontend/prelude
	@mkdir -p $(@D)
	$(call embed,prelude_text,$(PRELUDE))

$(GENERATED)/device_helpers_text.c: $(DEVICE_HELPERS) src/backend/device
	@mkdir -p $(@D)
	$(call embed,device_helpers_text,$(DEVICE_HELPERS))

$(GENERATED)/host_helpers_text.c: $(HOST_HELPERS) src/backend/host
	@mkdir -p $(@D)
	$(call embed,host_helpers_text,$(HOST_HELPERS))

clean:
	rm -rf $(BUILD)

.PHONY: all unit-tests clean
.DELETE_ON_ERROR:
.SECONDARY: $(GENERATED)/lexer.c $(GENERATED)/parser.c
.SUFFIXES:
-include $(OBJECTS:.o=.d) $(UNIT_TESTS:=.d)
-include mk/*.mk
