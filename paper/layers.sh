#!/bin/sh
# Usage: layers.sh BIN FOLDER
# Measures the captures that capture.py left in FOLDER, and writes layers-linear.csv and layers-attention.csv there.
set -eu
bin=$(realpath "$1")
cd "$2"

linear() {
    "$bin/qg-gemm" --capture linear.safetensors --device cpu --csv "$@"
}
linear --format e4m3 --format int8:block=row --format nvfp4 --format mxfp4 >linear.csv
linear --format e4m3 --accumulate fast --no-header >>linear.csv
"$bin/qg-attn" --capture attention.safetensors --device cpu --csv --rows 64 \
    --recipe fa3-e4m3 --recipe vllm-e4m3 --recipe sage2 --recipe quantgap-int8 >attention.csv

# condense NAME SETTING STAGES: one row in place of the three for each layer and setting.
condense() {
    sqlite3 -bail -csv -header :memory: ".import $1.csv results" "
        SELECT layer, $2, chip, real_error,
               max(iif(comparison = 'fake_vs_reference', relative_norm, NULL)) AS fake_error,
               max(iif(comparison = 'real_vs_fake', relative_norm, NULL)) AS real_vs_fake,
               max(iif(comparison = 'real_vs_reference', gain, NULL)) AS real_gain,
               $3, engine, evidence
        FROM results GROUP BY $2, layer ORDER BY $2, substr(layer, length('layers.') + 1) + 0" >"layers-$1.csv"
}
condense linear "format, accumulate" "x_error, w_error, adder_error, m, n, k"
condense attention recipe "qk_error, p_error, v_error, adder_error, keys, rows"
