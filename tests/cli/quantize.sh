#!/bin/sh
# qg-quantize's results.
. tests/support/cli.sh

testing "the errors of N(0, 1) that an independent quantizer gives"
succeeds qg-quantize normal:512x1024 --format nvfp4 --format mxfp4 --format mxfp8:scale=rceil --format e4m3 --csv
near 9.05e-3 1.5 "$(cells mse format=nvfp4)"
near 1.319e-2 1.5 "$(cells mse format=mxfp4)"
near 7.10e-4 1.5 "$(cells mse format=mxfp8:scale=rceil)"
near 7.03e-4 1.5 "$(cells mse format=e4m3)"
near 20.43 0.5 "$(cells sqnr_db format=nvfp4)"
equals "$(cells bits format=mxfp4)" 4.25

testing "counts, and the dump"
# 1, 100, 2^-8, NaN; -Inf, 2.5, -1.5, 0
safetensors in.safetensors t 2,4 "3f80 42c8 3b80 7fc0 ff80 4020 bfc0 0"
succeeds qg-quantize in.safetensors --format e2m1:scale=none --csv --out y.h5
equals "$(cells tensor) $(cells saturated) $(cells flushed) $(cells non_finite) $(cells max_abs)" "t 1 1 2 94"
equals "$(values y.h5 /t/e2m1:scale=none/values | cut -d' ' -f1-3,5-)" "1 6 0 -6 2 -1.5 0"

testing "finite values that overflow are not left out in silence"
safetensors in.safetensors fine 4 3f85 over 4 4400 some 4 "3f85 4400" # 512 is past e4m3's 448
succeeds qg-quantize in.safetensors --format e4m3:scale=none:overflow=ieee
contains "$stderr" "some, e4m3:scale=none:overflow=ieee: the errors leave out 2 finite values"
contains "$stdout" "nan dB, for over"

testing "--layout kn scales columns, and the dump keeps the input's order"
safetensors in.safetensors t 3,2 "42fe 437e" # columns of 127 and 254
succeeds qg-quantize in.safetensors --format int8:block=row --layout kn --csv --out y.h5
equals "$(cells max_abs) $(cells shape)" "0 3x2"
equals "$(values y.h5 /t/int8:block=row/values)" "127 254 127 254 127 254"
equals "$(values y.h5 /t/int8:block=row/scales)" "1 2"

testing "a checkpoint, whole and in parts"
rough="3f80 3fc1 bf55 3e99 c013 3d71 3f2b"
safetensors a.safetensors layer.10 4,32 "$rough" layer.2 64 "$rough" zeros 2,2,16 0 empty 0,16 0
safetensors b.safetensors head 3,40 "$rough"
sweep() {
    qg-quantize a.safetensors b.safetensors normal:8x32 --format nvfp4:round=stochastic --format int8 "$@"
}
succeeds sweep --plot y.svg
contains "$stdout" "Lowest SQNR in int8"
contains y.svg layer.10
succeeds sweep --csv
equals "$(cells tensor format=int8 | xargs)" "empty layer.2 layer.10 zeros head normal:8x32"
equals "$(cells mse tensor=zeros | xargs)" "0 0"
sort "$stdout" >whole.csv
sweep --csv --part 1/4 >parts.csv
for part in 2 3 4; do
    sweep --csv --no-header --part $part/4 --threads $part >>parts.csv
done
sort parts.csv | cmp - whole.csv
succeeds sweep --csv --only 'layer.*' --only head
equals "$(cells tensor format=int8 | xargs)" "layer.2 layer.10 head"
refuses 1 "matches no" sweep --only absent
succeeds sweep --csv --part 7/7 --plot y.svg --out y.h5
equals "$(cat "$stdout")" ""
