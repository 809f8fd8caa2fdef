# Settings: CUDA=0 builds without CUDA, SANITIZE=1 adds ASan and UBSan, BUILD=DIR keeps such builds apart.
VERSION := 0.1.0
BUILD ?= build
SHARED ?= ../shared
NVCC ?= nvcc
CUDA ?= $(if $(shell command -v $(NVCC)),1,0)

PACKAGES := hdf5 openblas jansson libzip
# Looked up on first use, so that `make deps check` sees what `deps` installed.
package_cflags = $(eval package_cflags := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES))))$(package_cflags)
package_libs = $(eval package_libs := $(shell pkg-config --libs $(PACKAGES)))$(package_libs)

CFLAGS ?= -O3
DEFINES := -D_GNU_SOURCE -DQG_WITH_CUDA=$(CUDA) -DQG_VERSION='"$(VERSION)"'
INCLUDES := -Iinclude -Ilib -I.
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Contraction would make the bits depend on the compiler and the processor.
QG_CFLAGS = -std=c11 -ffp-contract=off -fno-math-errno -fopenmp -fPIC -fvisibility=hidden \
	$(DEFINES) $(INCLUDES) $(WARNINGS) $(package_cflags)
LIBS = -fopenmp -Wl,--as-needed $(package_libs) -lhdf5_hl -lm

ifeq ($(SANITIZE),1)
CFLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
endif

# NAME.isa.c is compiled once for each instruction set (lib/core/isa.h); NAME.cuda.c and NAME.cu need CUDA.
# The compiler cannot be asked for its target, as `make deps demo` may be about to install it.
ISAS ?= portable $(if $(filter x86_64,$(shell uname -m)),avx2 avx512)
ISA_FLAGS_avx2 := -march=x86-64-v3
ISA_FLAGS_avx512 := -march=x86-64-v4 -mavx512vnni -mprefer-vector-width=512

sources = $(filter-out $(if $(filter 1,$(CUDA)),,%.cu %.cuda.c),$(wildcard $(1:=.c) $(1:=.cu)))
objects = $(foreach file,$(1),$(if $(filter %.isa.c,$(file)), \
	$(foreach isa,$(ISAS),$(BUILD)/obj/$(file:.isa.c=.$(isa).o)),$(BUILD)/obj/$(file).o))
programs = $(foreach file,$(call sources,$(1)/*),$(BUILD)/$(basename $(file)))

LIBRARY_OBJECTS := $(call objects,$(call sources,lib/*/*))
TOOLS := $(patsubst experiments/%.c,$(BUILD)/bin/%,$(wildcard experiments/*.c))
BENCHMARKS := $(call programs,bench)

ifeq ($(CUDA),1)
CUDA_HOME ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
# Hopper gets machine code; other GPUs compile the portable PTX when they first run it.
CUDA_TARGETS ?= -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80
NVCC_FLAGS = -O3 -std=c++17 --fmad=false $(CUDA_TARGETS) $(DEFINES) $(INCLUDES) \
	-Xcompiler -fPIC,-fvisibility=hidden,-ffp-contract=off,-Wall
QG_CFLAGS += -isystem $(CUDA_HOME)/include
LIBS += -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcublasLt -lcudart_static -lstdc++ -ldl -lrt
endif

.PHONY: all clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:
all: $(BUILD)/lib/libquantgap.a $(BUILD)/lib/libquantgap.so $(TOOLS)

# Changes only when a setting does, so that a build never mixes objects made with different ones.
SETTINGS := $(BUILD)/settings
$(SETTINGS): FORCE | $(filter deps,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	@echo '$(CC) $(CFLAGS) $(CUDA) $(CUDA_TARGETS) $(VERSION)' >$@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

$(BUILD)/obj/%.c.o: %.c $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(QG_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

define isa_rule
$$(BUILD)/obj/%.$(1).o: %.isa.c $$(SETTINGS)
	@mkdir -p $$(@D)
	$$(CC) $$(QG_CFLAGS) $$(CPPFLAGS) $$(CFLAGS) $$(ISA_FLAGS_$(1)) -DQG_ISA_SUFFIX=$(1) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

$(BUILD)/obj/%.cu.o: %.cu $(SETTINGS)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/lib/libquantgap.a: $(LIBRARY_OBJECTS)
$(BUILD)/obj/harness.a: $(call objects,$(call sources,experiments/harness/*))
$(BUILD)/obj/test-support.a: $(call objects,$(call sources,tests/support/*))
$(BUILD)/obj/bench-support.a: $(call objects,$(call sources,bench/support/*))
$(BUILD)/%.a:
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/lib/libquantgap.so: $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared $(CFLAGS) $(LDFLAGS) -Wl,-soname,libquantgap.so $^ $(LIBS) -o $@

link = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) $^ $(1) $(LIBS) -o $@
$(BUILD)/bin/%: $(BUILD)/obj/experiments/%.c.o $(BUILD)/obj/harness.a $(BUILD)/lib/libquantgap.a
	$(call link)
$(BUILD)/tests/%: $(BUILD)/obj/tests/%.c.o $(BUILD)/obj/test-support.a $(BUILD)/obj/harness.a $(BUILD)/lib/libquantgap.a
	$(call link,$(shell pkg-config --libs cmocka))
$(BUILD)/bench/%: $(BUILD)/obj/bench/%.c.o $(BUILD)/obj/bench-support.a $(BUILD)/lib/libquantgap.a
	$(call link)

clean:
	rm -rf $(BUILD)

include $(wildcard make/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
