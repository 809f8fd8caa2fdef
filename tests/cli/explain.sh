#!/bin/sh
# --explain on qg-quantize and qg-gemm.
. tests/support/cli.sh

testing "a quantizer's values and codes"
succeeds qg-quantize normal:64x128 --format mxfp4:scale=rceil --out q.h5
for part in values codes; do
    succeeds qg-quantize normal:64x128 --explain "q.h5:/normal:64x128/mxfp4:scale=rceil/$part" --csv --plot y.svg
    equals "$(cells verdict rank=0) $(cells identical rank=0) $(cells result rank=0 | sed "s|.* ||")" "exact 1 $part"
    contains "$stderr" "--format mxfp4:scale=rceil"
done

gemm() {
    qg-gemm --x positive:16x512 --w positive:512x24 --w-layout kn "$@"
}

testing "a product, whose settings then make it again"
succeeds gemm --format e4m3 --accumulate fast --out y.h5
succeeds gemm --explain y.h5:/e4m3/real
contains "$stdout" "--accumulate fast"
succeeds gemm --explain y.h5:/e4m3/real --csv
equals "$(cells verdict rank=0) $(cells result rank=0)" "exact real"
# shellcheck disable=SC2046 # The settings are options, after the ' that keeps them from a spreadsheet.
succeeds gemm $(cells settings rank=0 | tr -d "'") --out again.h5
equals "$(values again.h5 /e4m3/real)" "$(values y.h5 /e4m3/real)"

testing "an unusual format, given as a hint"
succeeds gemm --format e3m2:block=1x64 --out y.h5
succeeds gemm --explain y.h5:/e3m2:block=1x64/fake --format e3m2:block=1x64 --csv
equals "$(cells verdict rank=0) $(cells result rank=0)" "exact fake"

testing "an unrelated tensor, and bad requests"
succeeds gemm --explain normal:16x24 --csv
equals "$(cells verdict rank=0)" none
refuses 1 "16x25" gemm --explain normal:16x25
refuses 2 "--out" gemm --explain normal:16x24 --out y.h5
refuses 2 "one SOURCE" qg-quantize normal:4x16 normal:4x16 --explain normal:4x16
files_are ""
