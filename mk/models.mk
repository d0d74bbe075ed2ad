# Whole models. The races need a GPU, and the check downloads a model.

bench-models: all
	$(WITH_FUSEC) -m bench.llama --out $(BUILD)/bench-llama
	PYTHONPATH=python $(WITH_FUSEC) -m bench.exported --out $(BUILD)/bench-exported

check-llama: all
	PATH=$(abspath $(dir $(PYTHON))):$$PATH $(MAKE) -C examples/llama FUSEC=$(abspath $(BUILD)/fusec) \
	  BUILD=$(abspath $(BUILD)/llama) PYTHON=$(notdir $(PYTHON)) compare

.PHONY: bench-models check-llama
