#!/bin/sh
# qg-gemm's results.
. tests/support/cli.sh

gemm() {
    qg-gemm --x normal:3x11x200 --w normal:37x200 "$@"
}

testing "a product that can be checked by hand"
# X is [1 2; 3 4], and the stored W is [1 0 -1; 2 0.5 1].
safetensors in.safetensors x 2,2 "3f80 4000 4040 4080" w 2,3 "3f80 0 bf80 4000 3f00 3f80"
succeeds qg-gemm --x in.safetensors:x --w in.safetensors:w --w-layout kn --format e2m1:scale=none --out y.h5
contains "$stdout" "2x3 read as [K, N]"
for result in reference fake real; do
    equals "$(values y.h5 /e2m1:scale=none/$result)" "5 1 1 11 2 1"
done
equals "$(values y.h5 /e2m1:scale=none/w/values)" "1 0 -1 2 0.5 1"
equals "$(values y.h5 /e2m1:scale=none/w/codes)" "2 0 10 4 1 2"
equals "$(values y.h5 /e2m1:scale=none/x/input)" "1 2 3 4"

testing "the report"
succeeds gemm --format nvfp4 --format e4m3 --device cpu
for words in "X: 3x11x200" "37x200 read as [N, K]" "real: b200" "real: h100" "matched to recordings" \
    real_vs_fake adder saturated; do
    contains "$stdout" "$words"
done
lacks "$stdout" " ms"

testing "CSV"
succeeds gemm --format nvfp4 --format e4m3 --device cpu --csv
equals "$(cells comparison format=e4m3 | xargs)" "real_vs_reference fake_vs_reference real_vs_fake"
equals "$(cells chip comparison=real_vs_fake | xargs)" "b200 h100"
equals "$(cells seconds | xargs)" ""
# The two operands' errors add: sqrt(2 * 9.05e-3) and sqrt(2 * 7.03e-4).
near 0.1345 10 "$(cells relative_norm format=nvfp4 comparison=real_vs_reference)"
near 0.0375 10 "$(cells relative_norm format=e4m3 comparison=real_vs_reference)"

testing "each option changes its own step of the chain"
succeeds gemm --w-format int4:block=row --csv --chain
equals "$(cells format comparison=x_quantized)" "x=bf16 w=int4:block=row"
equals "$(cells max_abs comparison=x_quantized)" 0
between 0.05 0.2 "$(cells relative_norm comparison=w_quantized)"
succeeds gemm --format e4m3 --x-format e5m2 --fake-type f64 --out-type f32 --chip exact --chip h100 --csv --chain
equals "$(cells x_format | uniq) $(cells w_format | uniq)" "e5m2 e4m3"
equals "$(cells max_abs comparison=fake_operands_rounded | xargs)" "0 0"
equals "$(cells max_abs comparison=real_output_rounded | xargs)" "0 0"
between 0 1e-7 "$(cells relative_norm comparison=real_adder chip=exact)"
between 1e-5 1e-3 "$(cells relative_norm comparison=real_adder chip=h100)"
succeeds qg-gemm --x halfnormal:32x4096 --w halfnormal:32x4096 --format e4m3 --accumulate fast --csv --chain
near 7.0e-2 15 "$(cells relative_norm comparison=real_adder)"

testing "the thread count changes no bit, and the seed does"
for threads in 1 3; do
    succeeds qg-gemm --x outliers:131x520 --w student:259x520 --format nvfp4 --format e4m3:block=1x128 \
        --format mxfp8:round=stochastic --device cpu --csv --chain --threads $threads --out $threads.h5
    cp "$stdout" $threads.csv
done
cmp 1.csv 3.csv
for group in nvfp4 e4m3:block=1x128 mxfp8:round=stochastic; do
    succeeds h5diff 1.h5 3.h5 /$group
done
succeeds gemm --format e4m3 --csv
first=$(cells rmse)
succeeds gemm --format e4m3 --csv --seed 1
[ "$(cells rmse)" != "$first" ] || fail "--seed changed nothing"

testing "a dump says how to make it again"
succeeds gemm --format mxfp4 --seed 7 --out "a b.h5"
mv "a b.h5" first.h5
succeeds sh -c "$(h5dump -a command first.h5 | sed -n 's/^ *(0): "\(.*\)"$/\1/p')"
succeeds h5diff first.h5 "a b.h5"

testing "zeros, NaN, Inf and nothing"
safetensors in.safetensors zeros 2,32 0 empty 0,32 0 clean 4,4 "3f80 3fc1 bf55 3e99" \
    spoilt 4,4 "3f80 3fc1 bf55 3e99 7fc0 3fc1 bf55 3e99 3f80 3fc1 bf55 3e99 3f80 ff80 bf55 3e99"
for format in nvfp4 mxfp4 e4m3 int8; do
    succeeds qg-gemm --x in.safetensors:zeros --w normal:2x32 --format $format --csv --out y.h5 --plot y.svg
    equals "$(cells max_abs | xargs) $(values y.h5 /$format/real | tr -d -)" "0 0 0 0 0 0 0"
    succeeds qg-gemm --x in.safetensors:clean --w normal:3x4 --format $format --out clean.h5
    succeeds qg-gemm --x in.safetensors:spoilt --w normal:3x4 --format $format --out y.h5 --csv
    equals "$(cells x_non_finite | uniq) $(cells left_out comparison=real_vs_reference)" "2 6"
    contains "$stderr" "NaN or Inf"
    equals "$(values y.h5 /$format/real | cut -d' ' -f1-3)" "$(values clean.h5 /$format/real | cut -d' ' -f1-3)"
done
succeeds qg-gemm --x in.safetensors:empty --w normal:2x32 --format nvfp4 --csv --out y.h5
equals "$(cells m | uniq)" 0

testing "a result that overflows everywhere is the worst, not a perfect one"
safetensors in.safetensors fine.x 2,32 3f85 fine.w 2,32 3fc1 over.x 2,32 4380 over.w 2,32 4380
succeeds qg-gemm --capture in.safetensors --format bf16 --out-type fp16 --csv --plot y.svg
equals "$(cells layer comparison=real_vs_reference | xargs)" "over fine"
equals "$(cells sqnr_db layer=over | uniq) $(cells left_out layer=over | uniq)" "nan 4"

testing "a capture"
rough="3f80 3fc1 bf55 3e99 c013 3d71 3f2b"
safetensors in.safetensors exact.x 1,4,32 3f80 exact.w 8,32 4000 worst.x 4,32 "$rough" worst.w 8,32 "$rough" \
    mild.x 4,16 3f80 mild.w 2,16 3f85 attention.q 1,4,2,8 3f80
succeeds qg-gemm --capture in.safetensors --format mxfp4 --csv --out y.h5 --plot y.svg
equals "$(cells layer comparison=real_vs_reference | xargs)" "worst mild exact"
equals "$(cells x_error layer=mild | uniq) $(cells real_error layer=exact | uniq)" "0 0"
equals "$(values y.h5 /mild/mxfp4/real)" "16 16 16 16 16 16 16 16"
contains y.svg worst
in_capture=$(cells rmse layer=worst)
succeeds qg-gemm --x in.safetensors:worst.x --w in.safetensors:worst.w --format mxfp4 --csv
equals "$(cells rmse)" "$in_capture"
succeeds qg-gemm --capture in.safetensors --format mxfp4 --csv --part 2/2
equals "$(cells layer | uniq)" mild
refuses 1 "exact: shapes do not match" qg-gemm --capture in.safetensors --format mxfp4 --w-layout kn
safetensors in.safetensors lone.x 4,32 3f80
refuses 1 "lone.w" qg-gemm --capture in.safetensors --format mxfp4
safetensors in.safetensors weight 4,32 3f80
refuses 1 "not a capture" qg-gemm --capture in.safetensors --format mxfp4
