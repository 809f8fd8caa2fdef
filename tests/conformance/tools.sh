#!/bin/sh
# The tools against recordings of hardware and libraries, and the largest cases of their tables.
. tests/support/cli.sh

testing "qg-gemm gives an H100's bits, and names how they were made"
product=$QG_RECORDINGS/gemm_h100.h5:/e4m3_e4m3_normal_k1024
for mode in fast promoted; do
    succeeds qg-gemm --x "$product/x" --w "$product/w" --format e4m3:scale=none --accumulate $mode --out-type f32 \
        --out y.h5
    equals "$(values y.h5 /e4m3:scale=none/real)" "$(values "${product%:*}" "${product##*:}/y_$mode")"
    succeeds qg-gemm --x "$product/x" --w "$product/w" --explain "$product/y_$mode" --csv
    equals "$(cells verdict rank=0)" exact
    contains "$stderr" "--chip h100 --accumulate $mode"
done

testing "qg-quantize tells torchao from FlashInfer"
torchao=$QG_RECORDINGS/quantizers_torchao.h5
succeeds qg-quantize "$torchao:/x" --explain "$torchao:/nvfp4_global_auto" --csv
equals "$(cells verdict rank=0)" exact
contains "$stderr" like=torchao
flashinfer=$QG_RECORDINGS/nvfp4_h100.h5:/case0
succeeds qg-quantize "$flashinfer/x" --explain "$flashinfer/elements" --csv
equals "$(cells verdict rank=0)" exact
contains "$stderr" like=flashinfer

testing "the identity artefact is recognized by its gain"
succeeds qg-table-fake-vs-real --quick --out y.h5
case="y.h5:/128x256x128 normal/nvfp4:global=1"
succeeds qg-gemm --x "$case/x/input" --w "$case/w/input" --explain "$case/identity_artefact"
contains "$stdout" 1.063

testing "fake against real at 1024 x 4096 x 2048, against a separate quantizer"
succeeds qg-table-fake-vs-real --csv
near 4.846 0.5 "$(cells mean_abs k=2048 distribution=normal comparison=real_vs_reference)"
near 1.733 0.5 "$(cells mean_abs k=2048 distribution=uniform comparison=real_vs_reference format=nvfp4:global=1)"
near 1.746 0.5 "$(cells mean_abs k=2048 distribution=uniform comparison=real_vs_reference format=nvfp4:global=auto)"
near 0.0863 35 "$(cells mean_abs k=2048 distribution=normal comparison=real_vs_fake_unrounded format=nvfp4:global=auto)"
near 0.0272 35 "$(cells mean_abs k=2048 distribution=uniform comparison=real_vs_fake_unrounded format=nvfp4:global=auto)"
