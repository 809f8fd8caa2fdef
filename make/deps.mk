# `make deps` installs the Debian or Ubuntu packages that are missing; `deps-lint` adds the linters.
# `deps-paper` is all that `make paper` needs.
APT_PACKAGES := gcc libc6-dev pkg-config libhdf5-dev hdf5-tools libopenblas-dev libjansson-dev libzip-dev \
	libcmocka-dev gnuplot-nox
APT_LINT_PACKAGES := clang-format clang-tidy libomp-dev shellcheck python3-venv python3-dev git
APT_PAPER_PACKAGES := gnuplot-nox sqlite3 texlive-latex-base

.PHONY: deps deps-lint deps-paper
deps:
	@make/install-packages.sh $(APT_PACKAGES)
deps-lint:
	@make/install-packages.sh $(APT_LINT_PACKAGES)
deps-paper:
	@make/install-packages.sh $(APT_PAPER_PACKAGES)
