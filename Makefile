BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -ffp-contract=off -Isrc -I$(BUILD)/generated $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
LDLIBS = -lcjson -ldl -lpthread -lm

SOURCES := $(sort $(shell find src -name '*.c'))
OBJECTS = $(SOURCES:src/%.c=$(BUILD)/objects/%.o)

$(BUILD)/fusec: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LDLIBS)

$(BUILD)/objects/%.o: src/%.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

clean:
	rm -rf $(BUILD)

.PHONY: clean
-include $(OBJECTS:.o=.d)
