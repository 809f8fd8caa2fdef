#!/bin/sh
# What `make tables` writes on each kind of machine, with stand-ins for the tools.
remake=$PWD/make/tables.sh
. tests/support/cli.sh

tool() {
    printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"
    chmod +x "bin/$1"
}

# machine PROBE: its tables print their arguments, and it has older results.
machine() {
    mkdir -p bin data/cpu data/h100
    tool qg-probe "$1"
    tool qg-gemm 'echo "$*"'
    tool qg-table-one 'echo "$*"'
    echo old | tee data/cpu/one.csv >data/h100/one.csv
}

results_are() {
    (cd data && files_are "$1")
}

testing "without a GPU"
machine 'exit 1'
succeeds "$remake" bin data
results_are "cpu cpu/one.csv cpu/product-steps.csv h100 h100/one.csv"
equals "$(cat data/*/one.csv | xargs)" "--csv --device cpu old"

testing "on an H100"
machine 'echo chip,gpu; echo h100,NVIDIA H100 80GB HBM3'
succeeds "$remake" bin data one
results_are "cpu cpu/one.csv h100 h100/one.csv h100/probe.csv"
equals "$(cat data/*/one.csv | xargs)" "old --csv --device gpu"

testing "on another GPU with the same adders"
machine 'echo chip,gpu; echo h100,NVIDIA H200'
succeeds "$remake" bin data one
equals "$(cat data/cpu/one.csv data/h100/one.csv data/h200/one.csv | xargs)" "old old --csv --device gpu"

testing "on a GPU that differs from its model"
machine 'echo chip,gpu; echo h100,NVIDIA H100 PCIe; echo modes differ >&2; exit 1'
refuses 1 "modes differ" "$remake" bin data
results_are "cpu cpu/one.csv h100 h100/one.csv"
equals "$(cat data/*/one.csv | xargs)" "old old"

testing "a run that fails or is stopped halfway"
machine 'exit 1'
tool qg-table-one 'echo half; echo out of memory >&2; exit 1'
refuses 1 "out of memory" "$remake" bin data one
# shellcheck disable=SC2016 # the stand-in expands it
tool qg-table-one 'echo half; echo stopped >&2; kill $PPID'
refuses 1 "stopped" "$remake" bin data one
results_are "cpu cpu/one.csv h100 h100/one.csv"
equals "$(cat data/*/one.csv | xargs)" "old old"
