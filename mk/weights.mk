# The text that `--loader` puts into a header.
WEIGHTS_SOURCES = src/weights/safetensors.h src/weights/upload.h

$(GENERATED)/weights_text.c: $(WEIGHTS_SOURCES)
	@mkdir -p $(@D)
	$(call embed,weights_text,$^)

$(BUILD)/fusec $(UNIT_TESTS) $(FUZZERS:%=$(BUILD)/%_fuzzer): $(GENERATED)/weights_text.o
GENERATED_OBJECTS += $(GENERATED)/weights_text.o
