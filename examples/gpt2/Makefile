# `make` builds the program for the GPU, and `make emulated` for the CPU.
FUSEC ?= ../../build/fusec
OUT ?= ../../build/gpt2
ARCH ?= sm_90
CFLAGS ?= -O2 -Wall -Wextra
CXXFLAGS ?= -O1
# The sizes of the 124M model. With `SIZES=` the program runs a checkpoint of any size.
SIZES ?= V=50257 S=1024 C=768 H=12 D=64 F=3072
# Each kernel is launched while the one before it still runs.
FUSECFLAGS ?= --schedule overlap=3

sources := main.c model.c checkpoint.c
headers := model.h checkpoint.h
fusec_flags := --arch $(ARCH) $(addprefix --bind ,$(SIZES)) $(FUSECFLAGS)
cpu_flags = $(shell $(FUSEC) --cpu-flags)

.PHONY: gpu emulated always
gpu: $(OUT)/gpt2
emulated: $(OUT)/gpt2-emulated

# Rewritten only when it would change, so that new sizes rebuild the program and old ones do not.
$(OUT)/kernels.cu: always
	@mkdir -p $(OUT)
	@$(FUSEC) model.fus -o $@ $(fusec_flags) --check >/dev/null 2>&1 || $(FUSEC) model.fus -o $@ $(fusec_flags)

$(OUT)/gpt2: $(sources) $(headers) $(OUT)/kernels.cu
	nvcc -arch=$(ARCH) -O3 -I$(OUT) $(sources) $(OUT)/kernels.cu -lcjson -o $@

$(OUT)/%.o: %.c $(headers) $(OUT)/kernels.cu
	$(CC) $(CFLAGS) $(filter -I%,$(cpu_flags)) -I$(OUT) -c $< -o $@

$(OUT)/gpt2-emulated: $(sources:%.c=$(OUT)/%.o) $(OUT)/kernels.cu
	$(CXX) -std=c++17 $(CXXFLAGS) $(cpu_flags) $(filter %.o,$^) -x c++ $(OUT)/kernels.cu -lcjson -o $@
