#!/bin/sh
# Usage: tables.sh BIN DATA [NAME]...
# Remakes the named CSVs, or all of them, in DATA/cpu, or in a folder named after the GPU that the tools in BIN see.
# They run one at a time, since some are timed, and each replaces the older file only when it is whole.
set -eu
bin=$1 data=$2
shift 2

scratch=$(mktemp -d "$data/.new.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM

product_steps() {
    "$bin/qg-gemm" --x normal:256x4096 --w normal:256x4096 --chain --csv --device "$device" "$@"
}

write_table() {
    case $1 in
    format-mse) "$bin/qg-table-$1" --csv ;;
    product-steps)
        product_steps --format bf16 --format int8:block=row --format e4m3 --format nvfp4 --format mxfp4
        product_steps --format e4m3 --accumulate fast --no-header
        ;;
    *) "$bin/qg-table-$1" --csv --device "$device" ;;
    esac
}

keep() {
    mkdir -p "$folder"
    mv "$scratch/$1.csv" "$folder/"
    echo "$folder/$1.csv"
}

# The probe's last column is the GPU's name. Without a GPU that it has a model of, it prints no rows.
probed=0
"$bin/qg-probe" --csv >"$scratch/probe.csv" 2>"$scratch/errors" || probed=$?
gpu=$(sed -n '2s/.*,//p' "$scratch/probe.csv" | tr '[:upper:]' '[:lower:]' | tr -cs '[:alnum:]\n' -)
case $gpu in
'') folder=$data/cpu device=cpu ;;
*h100*) folder=$data/h100 device=gpu ;;
*) folder=$data/${gpu#nvidia-} device=gpu ;;
esac
cat "$scratch/errors" >&2
if [ $device = gpu ]; then
    [ $probed -eq 0 ] || exit $probed
    keep probe
fi

if [ $# -eq 0 ]; then
    set -- product-steps
    for program in "$bin"/qg-table-*; do
        set -- "$@" "${program##*/qg-table-}"
    done
fi
for name do
    write_table "$name" >"$scratch/$name.csv"
    keep "$name"
done
