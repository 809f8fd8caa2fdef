# Each folder of tests/ is a suite: every C file in it is a cmocka program, every shell file a script.
# They run from the top of the tree, and find the tools in QG_BIN and the recordings in QG_RECORDINGS.
suite = $(call programs,tests/$(1)) $(wildcard tests/$(1)/*.sh)
run_suite = @failed=; for test in $(filter-out $(TOOLS),$^); do \
	echo "== $$test"; \
	QG_BIN=$(abspath $(BUILD)/bin) QG_RECORDINGS=$(abspath $(SHARED))/recordings $$test || failed="$$failed $$test"; \
	done; test -z "$$failed" || { echo "failed:$$failed"; exit 1; }

.PHONY: check conformance check-gpu check-exhaustive bench
check: $(call suite,unit) $(call suite,cli) $(TOOLS)
	$(run_suite)
# Its scripts run full-size tables, for many minutes under sanitizers; `check` runs the same tools at small sizes.
conformance: $(filter-out $(if $(filter 1,$(SANITIZE)),%.sh),$(call suite,conformance)) $(TOOLS)
	$(run_suite)
check-gpu: $(call suite,gpu) $(TOOLS)
	$(run_suite)
check-exhaustive: $(call suite,exhaustive)
	$(run_suite)

bench: $(BENCHMARKS)
	@for benchmark in $^; do $$benchmark || exit; done
