# `make fuzz` runs each libFuzzer target of tests/fuzz under ASan and UBSan, and `make fuzz-NAME` runs one. They need
# clang and its runtime (libclang-rt-dev). Corpora and failing inputs stay in $(FUZZ_BUILD).
FUZZ_SECONDS ?= 30
FUZZ_BUILD := $(BUILD)/fuzz
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_FLAGS := -O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all

.PHONY: fuzz fuzzers
fuzz: $(addprefix fuzz-,$(FUZZERS))
fuzzers:
	$(MAKE) CC=clang CUDA=0 BUILD=$(FUZZ_BUILD) CFLAGS='$(FUZZ_FLAGS)' CPPFLAGS=-Wno-pass-failed \
		LDFLAGS=-fsanitize=fuzzer $(addprefix $(FUZZ_BUILD)/tests/fuzz/,$(FUZZERS))
fuzz-%: fuzzers
	mkdir -p $(FUZZ_BUILD)/work-$*/corpus
	cd $(FUZZ_BUILD)/work-$* && ../tests/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -timeout=10 -max_len=2048 \
		-dict=$(CURDIR)/tests/fuzz/words.dict -verbosity=0 -print_final_stats=1 corpus
