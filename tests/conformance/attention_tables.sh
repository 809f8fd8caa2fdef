#!/bin/sh
# The attention tables at full size, against real kernels on an H100 and against published figures.
. tests/support/cli.sh

testing "normal inputs: FlashAttention-3 in FP8 and SageAttention2"
succeeds qg-table-attn-precision --device cpu --csv
against_bf16() {
    near "$2" 3 "$(cells rmse "recipe=$1" comparison=real_vs_fa3_bf16)"
    near "$3" 3 "$(cells cosine "recipe=$1" comparison=real_vs_fa3_bf16 | awk '{ print 1 - $0 }')"
}
against_bf16 fa3-e4m3:descale=none 6.97e-4 0.00145
against_bf16 fa3-e4m3 6.94e-4 0.00144
against_bf16 sage2 5.01e-4 0.00075

testing "outliers"
drawn=outliers:2x8192x8x128:f32
succeeds qg-attn --q $drawn --k $drawn --v $drawn --recipe fa3-bf16 --recipe fa3-e4m3 --recipe sage2 --rows 256 --device cpu --csv
near 1.5e-3 20 "$(cells rmse recipe=fa3-bf16 comparison=real_vs_reference)"
near 2.44e-2 20 "$(cells rmse recipe=fa3-e4m3 comparison=real_vs_reference)"
near 7.7e-3 20 "$(cells rmse recipe=sage2 comparison=real_vs_reference)"

testing "V with a mean of 2"
group=${QG_RECORDINGS:?}/attention_h100.h5:/offset_v_d64_long
succeeds qg-attn --q "$group/q" --k "$group/k" --v "$group/v" --recipe fa3-bf16 --recipe fa3-e4m3 --recipe sage2 --csv
near 2.9e-3 3 "$(cells mean_abs recipe=fa3-bf16 comparison=real_vs_reference)"
near 0.28 3 "$(cells mean_abs recipe=fa3-e4m3 comparison=real_vs_reference)"
near 4.9e-3 3 "$(cells mean_abs recipe=sage2 comparison=real_vs_reference)"

testing "flash-attention-fp4's table: within 3% and half a last digit"
succeeds qg-table-attn-fp4 --device cpu --csv
between 0.95 1 "$(cells cosine "method=FastVideo NVFP4")"
for case in $(cells case method=NVFP4+BF16 comparison=real_vs_fa4_bf16); do
    set -- "case=$case" method=NVFP4+BF16 comparison=real_vs_fa4_bf16
    published=$(cells published "$@")
    near "$published" "$(awk "BEGIN { print 3 + 100 * 0.00005 / $published }")" "$(cells mean_abs "$@")"
done
equals "$(cells case method=NVFP4+BF16 comparison=real_vs_fa4_bf16 | wc -l)" 6

testing "the FlashAttention-3 paper's table"
succeeds qg-table-fa3-outliers --device cpu --csv
between -0.2 0.2 "$(cells difference)"
