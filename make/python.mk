# The Python extension, which pip builds through python/build_support/wheel_hook.py, and the package's checks.
PYTHON ?= python3
python_include = $(shell "$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_path("include"))')

$(BUILD)/python/_quantgap.c: python/build_support/binding.py include/quantgap.h $(wildcard include/quantgap/*.h)
	@mkdir -p $(@D)
	"$(PYTHON)" $< include $@ $(CC)

# A process has one cuBLASLt. If pip installed one for PyTorch, that must be it, whichever is imported first.
ifeq ($(CUDA),1)
EXTENSION_CUDA_FLAGS = -L$(CUDA_HOME)/lib64 -Wl,--no-as-needed -lcublasLt \
	-Wl,-rpath,'$$ORIGIN/nvidia/cu13/lib:$$ORIGIN/nvidia/cublas/lib:$(CUDA_HOME)/lib64'
endif

# An old-style run path comes before LD_LIBRARY_PATH, where there may be a library with other structs.
$(BUILD)/python/_quantgap.abi3.so: $(BUILD)/python/_quantgap.c $(BUILD)/lib/libquantgap.so
	$(CC) -shared -fPIC -O1 -fopenmp -Iinclude -I"$(python_include)" $(LDFLAGS) $^ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/quantgap.libs' $(EXTENSION_CUDA_FLAGS) -o $@

# PYTHON_VENV=DIR uses a virtual environment that is already there; the package is installed into it.
PYTHON_VENV ?= $(BUILD)/python-venv
venv_bin := $(abspath $(PYTHON_VENV))/bin
in_venv := PATH="$(venv_bin):$$PATH"
NOTEBOOKS := $(patsubst %,$(BUILD)/%,$(wildcard notebooks/*.ipynb))

.PHONY: check-python python-package lint-python test-python notebooks bench-python check-install
check-python: lint-python test-python notebooks

$(venv_bin)/python:
	"$(PYTHON)" -m venv $(PYTHON_VENV)

# The wheel is made from this build folder's objects. Its own make must not run while this one writes there.
python-package: $(venv_bin)/python $(BUILD)/lib/libquantgap.so $(TOOLS)
	MAKEFLAGS=-s QG_BUILD=$(BUILD) CUDA=$(CUDA) $< -m pip install --quiet --no-compile '.[check]'

lint-python: python-package
	$(venv_bin)/ruff check
	$(venv_bin)/ruff format --check
	$(venv_bin)/mypy --cache-dir $(BUILD)/mypy

test-python: python-package
	$(in_venv) pytest --quiet -o cache_dir=$(BUILD)/pytest

# Each runs in the build folder, which then has its copy with outputs, and the files that it wrote.
notebooks: $(NOTEBOOKS)
$(BUILD)/notebooks/%.ipynb: notebooks/%.ipynb python-package
	@mkdir -p $(@D)
	cp $< $@
	$(in_venv) jupyter execute --inplace $@

bench-python: python-package
	$(venv_bin)/python bench/python_calls.py

check-install: $(TARBALL)
	PYTHON="$(PYTHON)" tests/install/check.sh $(abspath $<)
