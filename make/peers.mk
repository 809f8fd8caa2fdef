# `make check-peers` compares quantgap with other libraries, in a Python environment of its own under the build
# folder. PEERS_PYTHON=PATH uses one that already has tests/peers/requirements.txt; PEERS_ARGS goes to pytest.
PEERS_VENV := $(BUILD)/peers
PEERS_PYTHON ?= $(PEERS_VENV)/bin/python

$(PEERS_VENV)/installed: tests/peers/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

.PHONY: check-peers
check-peers: $(BUILD)/lib/libquantgap.so $(TOOLS) $(if $(filter $(PEERS_VENV)/%,$(PEERS_PYTHON)),$(PEERS_VENV)/installed)
	QG_LIBRARY=$(abspath $<) QG_BIN=$(abspath $(BUILD)/bin) \
		$(PEERS_PYTHON) -B -m pytest -p no:cacheprovider -q tests/peers $(PEERS_ARGS)
