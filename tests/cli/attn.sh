#!/bin/sh
# qg-attn's results, and the attention tables at their quick sizes.
. tests/support/cli.sh

attn() {
    qg-attn --q normal:2x40x4x32 --k normal:2x150x2x32 --v normal:2x150x2x32 --device cpu "$@"
}

testing "attention that can be checked by hand"
# Q is zero, so each query averages the values that it sees: 1, 3 and 8.
safetensors in.safetensors q 1,3,1,1 0 k 1,3,1,1 3f80 v 1,3,1,1 "3f80 4040 4100"
by_hand() {
    output=$1
    shift
    succeeds qg-attn --q in.safetensors:q --k in.safetensors:k --v in.safetensors:v --recipe fa3-bf16 --out o.h5 "$@"
    for result in reference fake real; do
        equals "$(values o.h5 /fa3-bf16/$result)" "$output"
    done
}
by_hand "4 4 4"
by_hand "1 2 4" --causal
by_hand "1 2 5.5" --window 1 --causal
by_hand "2 4 5.5" --window 1
by_hand "4 5.5 8" --window 0,-1
by_hand "1 3 8" --layout bhsd
by_hand "2" --causal --rows 1
contains "$stdout" "Sampled: 1 evenly spaced query rows of each head's 3"
equals "$(values o.h5 /fa3-bf16/query_of_row)" 1
near 0.693147 0.001 "$(values o.h5 /fa3-bf16/lse)"

testing "the report, the dump and the plot"
succeeds attn --recipe fa3-e4m3 --recipe sage3 --causal --out o.h5 --plot o.svg
for words in "4 heads on 2 KV heads" "mask: causal" "matched to recordings" "from a published description" \
    underflowed "Q and K quantized" "P rounded" "V quantized" adder "output rounded" real_vs_fake; do
    contains "$stdout" "$words"
done
lacks "$stdout" " ms"
equals "$(values o.h5 /sage3/rmse_by_head | wc -w) $(values o.h5 /sage3/rmse_by_position | wc -w)" "4 40"
contains o.svg "query position"

testing "CSV"
succeeds attn --recipe fa4-e4m3 --chip b200 --chip h100 --rows 8 --out-type f32 --csv --chain
equals "$(cells comparison chip=b200 | xargs)" \
    "real_vs_reference fake_vs_reference real_vs_fake qk_quantized p_rounded v_quantized adder output_rounded"
equals "$(cells rows | uniq) $(cells max_abs comparison=output_rounded | uniq) $(cells tflops | xargs)" "8 0 "
between 0 1e-6 "$(cells relative_norm comparison=adder chip=b200)"
between 1e-4 1e-2 "$(cells relative_norm comparison=adder chip=h100)"
# A tiny scale makes the softmax flat, so Q and K no longer matter.
succeeds attn --recipe fa3-e4m3 --scale 1e-9 --csv
between 0 1e-6 "$(cells qk_error)"

testing "a capture"
safetensors model.safetensors a.q 1,4,1,2 "3f80 4010" a.k 1,4,1,2 "3f88 4050 bf90" a.v 1,4,1,2 3f80 a.causal 1 3f80 \
    b.q 1,4,1,2 "3f80 4010" b.k 1,4,1,2 "3f88 4050 bf90" b.v 1,4,1,2 "3f88 c050 3e90"
succeeds qg-attn --capture model.safetensors --recipe fa3-e4m3 --csv
equals "$(cells layer comparison=real_vs_reference | xargs)" "b a"
equals "$(cells mask comparison=real_vs_reference | xargs)" "none causal"

testing "NaN in one layer of a capture"
safetensors model.safetensors a.q 1,2,1,2 "3f80 7fc0 3f80 4010" a.k 1,2,1,2 3f80 a.v 1,2,1,2 3f80 \
    b.q 1,2,1,2 3f80 b.k 1,2,1,2 3f80 b.v 1,2,1,2 3f80
succeeds qg-attn --capture model.safetensors --recipe fa3-e4m3 --csv
contains "$stderr" "a, fa3-e4m3: the errors leave out 2 real and 2 fake outputs of 4 for NaN or Inf (Q has 1, K 0, V 0)"
equals "$(cells left_out layer=a | uniq) $(cells left_out layer=b | uniq)" "2 0"

testing "--explain"
succeeds attn --recipe sage2 --causal --top-left --out o.h5
succeeds attn --causal --explain o.h5:/sage2/real
contains "$stdout" "Exact match: real with --recipe sage2, and a mistake: the causal mask is misaligned"
refuses 1 "Q's shape" attn --explain o.h5:/sage2/k

testing "bad requests"
refuses 2 "--recipe" attn
refuses 2 "unknown recipe" attn --recipe fa9
refuses 2 "--window" attn --recipe sage2 --window 1,2,3
refuses 2 "--scale" attn --recipe sage2 --scale 0
refuses 2 "--rows" attn --recipe sage2 --rows 0
refuses 1 "layout" attn --recipe sage2 --layout bhsd
refuses 1 "1 to 256" qg-attn --q normal:4x300 --k normal:4x300 --v normal:4x300 --recipe sage2

testing "qg-table-attn-precision"
succeeds qg-table-attn-precision --quick --device cpu --csv --plot t.svg
near 6.97e-4 5 "$(cells rmse recipe=fa3-e4m3:descale=none comparison=real_vs_fa3_bf16)"
equals "$(cells identical recipe=lite-bf16 comparison=real_vs_fa3_bf16) $(cells speedup | xargs)" "1 "

testing "qg-table-attn-fp8"
succeeds qg-table-attn-fp8 --quick --device cpu --csv --plot t.svg
equals "$(cells p_saturated recipe=fa4-e4m3:descale=none | uniq)" 0
between 1e-4 0.1 "$(cells p_saturated recipe=fa4-e4m3:descale=none:offset=8:threshold=4 mask=causal)"
between 0.01 0.03 "$(cells relative_norm recipe=fa4-e4m3:descale=none comparison=real_vs_fake)"

testing "qg-table-attn-fp4"
succeeds qg-table-attn-fp4 --quick --device cpu --csv --plot t.svg
between 0.95 1 "$(cells cosine)"
between -0.035 0.035 "$(cells difference method=NVFP4+BF16 comparison=real_vs_fa4_bf16)"

testing "qg-table-attn-head-dim"
succeeds qg-table-attn-head-dim --device cpu --csv --plot t.svg --out t.h5
between 0 0.01 "$(cells max_abs recipe=fa3-fp16)"
equals "$(cells left_out | uniq)" 0

testing "qg-table-fa3-outliers"
succeeds qg-table-fa3-outliers --quick --device cpu --plot t.svg
contains "$stdout" "9.100e-03"
