# Generated code for two checks that run on a GPU. Each one's folder says how to run it.
manifest-host: $(BUILD)/manifest_host/kernel.cu
launch-overhead: $(BUILD)/launch_overhead/kernel.cu

$(BUILD)/manifest_host/kernel.cu: examples/manifest_host/model.fus $(BUILD)/fusec
	@mkdir -p $(@D)
	$(BUILD)/fusec $< -o $@ --cubin

$(BUILD)/launch_overhead/kernel.cu: bench/launch_overhead/model.fus $(BUILD)/fusec
	@mkdir -p $(@D)
	$(BUILD)/fusec $< -o $@

.PHONY: manifest-host launch-overhead
