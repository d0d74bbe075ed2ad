# make [BACKEND=emulator], then build/cuda/app or build/emulator/app
BACKEND ?= cuda
FUSEC ?= fusec
ARCH ?= sm_90

OUT = build/$(BACKEND)
KERNELS = $(OUT)/swiglu $(OUT)/total

ifeq ($(BACKEND),emulator)
CPU_FLAGS := $(shell "$(FUSEC)" --cpu-flags)
COMPILE_C = $(CC) $(CPU_FLAGS) $(CFLAGS)
COMPILE_CU = $(CXX) -std=c++17 -O1 $(CPU_FLAGS) $(CXXFLAGS) -x c++
LINK = $(CXX)
else
COMPILE_C = nvcc
COMPILE_CU = nvcc -arch=$(ARCH) -O3
LINK = nvcc -arch=$(ARCH)
endif

$(OUT)/app: $(OUT)/main.o $(KERNELS:=.o)
	$(LINK) $^ -o $@ -lm

$(OUT)/main.o: main.c $(KERNELS:=.h)
	$(COMPILE_C) -I$(OUT) -c $< -o $@

$(OUT)/%.o: $(OUT)/%.cu
	$(COMPILE_CU) -c $< -o $@

# One run writes both files, and a depfile that names the source's imports.
$(OUT)/%.cu $(OUT)/%.h: %.fus
	@mkdir -p $(@D)
	"$(FUSEC)" $< -o $(OUT)/$*.cu --arch $(ARCH) -MD -MP -MT $(OUT)/$*.cu -MT $(OUT)/$*.h

.SECONDARY: $(KERNELS:=.cu)
-include $(KERNELS:=.d)
