# `make lint` checks formatting and runs clang-tidy and shellcheck on source and tests; `make format` reformats.
CODE_FOLDERS := $(wildcard include lib experiments tests bench docs)
FORMATTED := $(shell find $(CODE_FOLDERS) -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
TIDIED := $(filter-out $(if $(filter 1,$(CUDA)),,%.cuda.c),$(filter %.c,$(FORMATTED)))

.PHONY: lint lint-format lint-shell format
lint: lint-format lint-shell $(addprefix tidy/,$(TIDIED))
lint-format:
	clang-format --dry-run --Werror $(FORMATTED)
lint-shell:
	shellcheck -x $(wildcard .ci/run) $(shell find make paper $(CODE_FOLDERS) -name '*.sh')
tidy/%: FORCE
	clang-tidy --quiet $* -- $(QG_CFLAGS) $(if $(filter %.isa.c,$*),$(ISA_FLAGS_$(lastword $(ISAS))) -DQG_ISA_SUFFIX=$(lastword $(ISAS)))
format:
	clang-format -i $(FORMATTED)
