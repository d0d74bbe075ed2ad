# `make answer` downloads a small model, builds the engine for it, and answers PROMPT. See docs/llama.md.
FUSEC ?= $(or $(wildcard ../../build/fusec),fusec)
BUILD ?= ../../build/llama
HUB_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= $(BUILD)/$(notdir $(HUB_MODEL))
PROMPT ?= What is the capital of France?
OPTIONS ?= -c -n 16
PYTHON ?= python3
BITS ?= 16
# That of this machine's first GPU, or `emulator`.
ifndef ARCH
ARCH := $(shell nvidia-smi -i 0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n 's/^9\.0/90a/; s/\.//; s/^[0-9]/sm_&/p')
endif
ARCH := $(or $(ARCH),emulator)
OUT ?= $(BUILD)/$(ARCH)-$(BITS)
CFLAGS ?= -O2 -Wall -Wextra
CXXFLAGS ?= -O2

ifeq ($(ARCH),emulator)
# Its stand-in for cuBLASLt is far faster than its tensor cores.
FUSECFLAGS ?= --schedule library=2
cpu_flags = $(shell "$(FUSEC)" --cpu-flags)
compile_c = $(CC) $(CFLAGS) -DEMULATED $(filter -I%,$(cpu_flags))
compile_cu = $(CXX) -std=c++17 $(CXXFLAGS) $(cpu_flags) -x c++
link = $(CXX)
else
# Each kernel is launched while the one before it still runs.
FUSECFLAGS ?= --schedule overlap=3
override FUSECFLAGS += --arch $(ARCH)
compile_c = nvcc $(addprefix -Xcompiler=,$(CFLAGS))
compile_cu = nvcc -gencode arch=$(ARCH:sm_%=compute_%),code=$(ARCH) -O3
link = nvcc -lcublasLt
endif
engine = $(addprefix $(OUT)/,model.o config.o common.o kernels.o)
export PROMPT

.PHONY: all answer compare always
.DELETE_ON_ERROR:
all: $(OUT)/llama

answer: $(OUT)/llama
	@$< $(OPTIONS) "$(MODEL)" -- "$$PROMPT"

compare: $(OUT)/llama
	$(PYTHON) compare.py $< "$(MODEL)"

# config.json comes last, so that a broken download starts again.
$(BUILD)/$(notdir $(HUB_MODEL))/config.json:
	hf download $(HUB_MODEL) --include '*.safetensors' --include '*.index.json' --include tokenizer.json --include generation_config.json --local-dir $(@D)
	hf download $(HUB_MODEL) config.json --local-dir $(@D)

$(OUT)/flags: flags.c config.c common.c config.h common.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -D_GNU_SOURCE $(filter %.c,$^) $(LDFLAGS) -lcjson -o $@

# Rewritten only when it would change, so that another model rebuilds the program and the same one does not.
$(OUT)/kernels.cu: always $(OUT)/flags $(filter $(BUILD)/%,$(MODEL)/config.json)
	@$(OUT)/flags "$(MODEL)" $(BITS) > $(OUT)/flags.txt
	@set -- model.fus -o $@ --loader $$(cat $(OUT)/flags.txt) $(FUSECFLAGS); \
	  "$(FUSEC)" "$$@" --check >/dev/null 2>&1 || "$(FUSEC)" "$$@"

$(OUT)/kernels.o: $(OUT)/kernels.cu
	$(compile_cu) -c $< -o $@

$(OUT)/%.o: %.c $(wildcard *.h) $(OUT)/kernels.cu
	$(compile_c) $(CPPFLAGS) -D_GNU_SOURCE -DBITS=$(BITS) -DBUILT_WITH="\"$$(cat $(OUT)/flags.txt)\"" -I. -I$(OUT) -c $< -o $@

$(OUT)/llama: $(addprefix $(OUT)/,main.o server.o tokenizer.o) $(engine)
	$(link) $^ $(LDFLAGS) -lcjson -lpcre2-8 -lutf8proc -o $@

$(OUT)/time_steps: $(OUT)/time_steps.o $(engine)
	$(link) $^ $(LDFLAGS) -lcjson -o $@

# For the benchmark.
vpath time_steps.c ../../bench/llama
