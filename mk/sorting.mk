.PHONY: fuzz-sorting

fuzz-sorting: all
	$(WITH_FUSEC) -m harness.fuzz.sorting --seed $(FUZZ_SEED) --count $(FUZZ_COUNT) --out $(BUILD)/fuzz
