#!/bin/sh
# What all binaries share: help, usage errors and exit statuses.
. tests/support/cli.sh

testing "every tool describes itself"
for tool in "$QG_BIN"/qg-*; do
    succeeds "$tool" --help
    contains "$stdout" "Usage: $(basename "$tool")"
    succeeds "$tool" --version
    contains "$stdout" "(quantgap) "
    refuses 2 "unknown option '--bogus'" "$tool" --bogus
done
succeeds qg-gemm --list
for word in nvfp4 mxfp8 rotate like=torchao h100 exact outliers fa3-e4m3; do
    contains "$stdout" "$word"
done

gemm() {
    qg-gemm --x normal:4x32 --w normal:8x32 "$@"
}

testing "bad usage"
refuses 2 "--x SOURCE" qg-gemm
refuses 2 "SOURCE" qg-quantize --format nvfp4
refuses 2 "--format" gemm
refuses 2 "--format" qg-quantize normal:4x32
refuses 2 "nvfp5" gemm --format nvfp5
refuses 2 "nvfp5" qg-quantize normal:4x32 --format nvfp4 --format nvfp5
refuses 2 "colour" gemm --format nvfp4:colour=red
refuses 2 "h900" gemm --format e4m3 --chip h900
refuses 2 "needs a value" gemm --format
refuses 2 "takes no value" gemm --format e4m3 --csv=yes
refuses 2 "empty" gemm --format e4m3 --out ""
refuses 2 "nk|kn" gemm --format e4m3 --w-layout k
refuses 2 "whole number" gemm --format e4m3 --seed -1
refuses 2 "whole number" gemm --format e4m3 --threads 2x
refuses 2 "limit" gemm --format e4m3 --threads 100000
refuses 2 "twice" gemm --format e4m3 --x normal:4x32
refuses 2 "unexpected argument 'stray'" gemm --format e4m3 stray
refuses 2 ".png" gemm --format e4m3 --plot picture.gif
refuses 2 "HDF5" gemm --format e4m3 --out table.csv
for part in 0/2 3/2 1 1/0 a/b -1/2 1/2/3 /2; do
    refuses 2 "--part" qg-quantize normal:4x32 --format e4m3 --part "$part"
done
files_are ""

testing "failed runs"
safetensors w.safetensors w 8,32 3f80 other 8,32 3f80
refuses 1 "absent.h5" qg-gemm --x absent.h5:/x --w normal:8x32 --format e4m3 --out y.h5 --plot y.png
refuses 1 "absent" qg-gemm --x normal:4x32 --w w.safetensors:absent --format e4m3 --out y.h5
refuses 1 "other" qg-gemm --x normal:4x32 --w w.safetensors --format e4m3
refuses 1 "absent.npy" qg-quantize normal:4x32 absent.npy --format e4m3 --out y.h5
refuses 1 "X is 4x32, so K is 32, but W is 8x48" qg-gemm --x normal:4x32 --w normal:8x48 --format e4m3 --out y.h5
lacks "$stderr" "--w-layout"
refuses 1 "--w-layout kn" qg-gemm --x normal:4x32 --w normal:32x8 --format e4m3
refuses 1 "--w-layout nk" gemm --format e4m3 --w-layout kn
refuses 1 "2x8x32" qg-gemm --x normal:4x32 --w normal:2x8x32 --format e4m3
refuses 1 "memory" qg-gemm --x normal:4000000x16 --w normal:4000000x16 --format e4m3
refuses 1 "GPU" env CUDA_VISIBLE_DEVICES= qg-quantize normal:4x32 --format e4m3 --device gpu
files_are w.safetensors
succeeds gemm --format e4m3 --out y.h5
refuses 1 "absent" qg-quantize y.h5:/absent --format e4m3

testing "what cannot finish is refused before any tensor is read"
# Reading this would be refused too, but for its own 32768 GiB.
huge=normal:4194304x4194304
refuses 1 "needs 4.915e+04 GiB" qg-quantize $huge --format e4m3
refuses 1 "needs 4.915e+04 GiB" qg-gemm --x normal:1x4194304 --w $huge --format e4m3
refuses 1 "only chip that can" qg-gemm --x $huge --w $huge --format f32 --chip h100
refuses 2 "rotation" qg-gemm --x $huge --w $huge --x-format nvfp4:rotate=16
refuses 1 "multiple of it, not 24" qg-quantize normal:24x16 $huge --layout kn --format nvfp4:rotate=16
refuses 1 "needs 6.554e+04 GiB" qg-quantize $huge --layout kn --format e4m3
refuses 1 "needs 6.554e+04 GiB" qg-gemm --x normal:1x4194304 --w $huge --w-layout kn --format e4m3
refuses 1 "only chip that can" gemm --format e4m3 --format f32 --chip h100
equals "$(cat "$stdout")" ""
