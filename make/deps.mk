# `make deps` installs the Debian or Ubuntu packages that are missing; `deps-lint` adds the linters.
APT_PACKAGES := gcc libc6-dev pkg-config libhdf5-dev hdf5-tools libopenblas-dev libjansson-dev libzip-dev \
	libcmocka-dev gnuplot-nox
APT_LINT_PACKAGES := clang-format clang-tidy libomp-dev shellcheck python3-venv python3-dev git

.PHONY: deps deps-lint
deps:
	@make/install-packages.sh $(APT_PACKAGES)
deps-lint:
	@make/install-packages.sh $(APT_LINT_PACKAGES)
