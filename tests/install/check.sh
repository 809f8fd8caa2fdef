#!/usr/bin/env bash
# Installs quantgap in each way that the docs give, outside the checkout, and runs the main job from each.
# The tarball's build also serves the wheel; `pip install git+file://` builds the last commit afresh.
set -euo pipefail
tarball=$1
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset BUILD PYTHONPATH
export CUDA=0 MAKEFLAGS=-s

job=(--x normal:256x1024 --w normal:512x1024 --format nvfp4)

# Runs the main job with the tools in $1. The CSV must be the same from every installation.
check_tools() {
    rm -f job.h5 job.png
    "$1/qg-gemm" "${job[@]}" --csv --out job.h5 --plot job.png >job.csv
    test -s job.h5
    test -s job.png
    grep -q '^nvfp4,b200,real_vs_reference,' job.csv
    [ -e first.csv ] || cp job.csv first.csv
    cmp first.csv job.csv
    "$1/qg-quantize" normal:64x64 --format mxfp4 --csv | grep -c mxfp4 >/dev/null
    "$1/qg-attn" --q normal:64x64 --k normal:64x64 --v normal:64x64 --recipe fa3-e4m3 --csv | grep -c h100 >/dev/null
}

check_package() {
    check_tools "$1/bin"
    "$1/bin/python" - <<'PYTHON'
import quantgap as qg

report = qg.gemm(qg.read("normal:256x1024"), qg.read("normal:512x1024", stream=1), "nvfp4")
assert (report.real == qg.load("job.h5")["nvfp4/real"]).all()
PYTHON
}

# The first block of docs/c-api.md in this language.
documented() {
    awk -v fence="\`\`\`$1" '$0 == fence { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/docs/c-api.md"
}

echo "== make dist, make install, pip wheel"
mkdir source
tar -xzf "$tarball" -C source --strip-components 1
make -C source -j"$(nproc)" install PREFIX="$scratch/prefix" DESTDIR="$scratch/staging"
test ! -e prefix
mv "staging$scratch/prefix" prefix
"$PYTHON" -m venv from-wheel
QG_BUILD=build from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source
rm -r source
check_tools prefix/bin

echo "== the C example, with each library"
export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig
documented c >example.c
documented text >expected.txt
documented sh | bash -eu
LD_LIBRARY_PATH=prefix/lib ./example | cmp - expected.txt
./example-static | cmp - expected.txt
rm -r prefix

echo "== pip install of the wheel"
from-wheel/bin/pip install --quiet --no-compile wheels/quantgap-*.whl
check_package from-wheel

echo "== pip install git+file://"
"$PYTHON" -m venv from-git
from-git/bin/pip install --quiet --no-compile "git+file://$checkout"
check_package from-git
