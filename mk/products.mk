.PHONY: fuzz-products

fuzz-products: all
	$(WITH_FUSEC) -m harness.fuzz.products --seed $(FUZZ_SEED) --count $(FUZZ_COUNT) --out $(BUILD)/fuzz
