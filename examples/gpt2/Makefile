# `make` builds the generator for the GPU, and `make train` the trainer.
# `make emulated` and `make train-emulated` build them for the CPU.
FUSEC ?= ../../build/fusec
OUT ?= ../../build/gpt2
ARCH ?= sm_90
CFLAGS ?= -O2 -Wall -Wextra
CXXFLAGS ?= -O1
# The sizes of the 124M model. With `SIZES=` the generator runs a checkpoint of any size.
SIZES ?= V=50257 S=1024 C=768 H=12 D=64 F=3072
# Each kernel is launched while the one before it still runs.
FUSECFLAGS ?= --schedule overlap=3
# The trainer is built for one model, and for B sequences of T tokens.
LAYERS ?= 12
BATCH ?= B=16 T=1024
NARROW ?= bf16

shared := checkpoint.c support.c
generator := main.c model.c $(shared)
trainer := train.c $(shared)
headers := model.h checkpoint.h support.h
generator_flags := $(addprefix --bind ,$(SIZES)) $(FUSECFLAGS)
trainer_flags := $(addprefix --bind ,$(filter-out C=%,$(SIZES)) $(BATCH)) -D LAYERS=$(LAYERS) -D NARROW=$(NARROW)
defines := -DNARROW_BYTES=$(if $(filter f32,$(NARROW)),4,2)
cpu_flags = $(shell $(FUSEC) --cpu-flags)

.PHONY: gpu emulated train train-emulated always
gpu: $(OUT)/gpt2
emulated: $(OUT)/gpt2-emulated
train: $(OUT)/train
train-emulated: $(OUT)/train-emulated

# Rewrites the kernels only when they would change, so that new sizes rebuild a program and old ones do not.
fusec = $(FUSEC) $(1) --loader --arch $(ARCH) -o $@
generate = mkdir -p $(@D) && { $(fusec) --check >/dev/null 2>&1 || $(fusec); }
compile = $(CC) $(CFLAGS) $(defines) $(filter -I%,$(cpu_flags)) -I$(@D) -c $< -o $@

$(OUT)/generator/kernels.cu: always
	@$(call generate,model.fus $(generator_flags))

$(OUT)/trainer/kernels.cu: always
	@$(call generate,train.fus $(trainer_flags))

$(OUT)/gpt2: $(generator) $(OUT)/generator/kernels.cu $(headers)
$(OUT)/train: $(trainer) $(OUT)/trainer/kernels.cu $(headers)
$(OUT)/train: libraries := -lcublasLt -lm
$(OUT)/gpt2 $(OUT)/train:
	nvcc -gencode arch=$(ARCH:sm_%=compute_%),code=$(ARCH) -O3 --split-compile=0 $(defines) \
	  -I$(dir $(filter %.cu,$^)) $(filter-out %.h,$^) -lcjson $(libraries) -o $@

$(OUT)/generator/%.o: %.c $(headers) $(OUT)/generator/kernels.cu
	$(compile)

$(OUT)/trainer/%.o: %.c $(headers) $(OUT)/trainer/kernels.cu
	$(compile)

$(OUT)/gpt2-emulated: $(generator:%.c=$(OUT)/generator/%.o) $(OUT)/generator/kernels.cu
$(OUT)/train-emulated: $(trainer:%.c=$(OUT)/trainer/%.o) $(OUT)/trainer/kernels.cu
$(OUT)/gpt2-emulated $(OUT)/train-emulated:
	$(CXX) -std=c++17 $(CXXFLAGS) $(cpu_flags) $(filter %.o,$^) -x c++ $(filter %.cu,$^) -lcjson -o $@
