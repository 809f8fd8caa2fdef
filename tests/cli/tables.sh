#!/bin/sh
# The product and format tables, against independent and published figures.
. tests/support/cli.sh

testing "fake against real"
succeeds qg-table-fake-vs-real --quick --csv --out y.h5 --plot y.svg
# From a separate quantizer: the mean error with global=1 and auto, its noise in percent, and the real-fake gap.
while read -r size distribution fixed auto noise gap; do
    row="case=$size $distribution"
    for result in real fake; do
        near "$fixed" "$noise" "$(cells mean_abs "$row" format=nvfp4:global=1 comparison=${result}_vs_reference)"
        near "$auto" "$noise" "$(cells mean_abs "$row" format=nvfp4:global=auto comparison=${result}_vs_reference)"
    done
    near "$gap" 35 "$(cells mean_abs "$row" format=nvfp4:global=auto comparison=real_vs_fake_unrounded)"
    equals "$(cells max_abs "$row" format=nvfp4:global=1 comparison=real_vs_fake)" 0
done <<ROWS
128x256x128 normal 1.204 1.205 2 0.0193
128x256x128 uniform 0.434 0.437 2 0.0068
256x1024x512 normal 2.421 2.422 1 0.0409
256x1024x512 uniform 0.867 0.873 1 0.0136
ROWS
near 1.0635 0.1 "$(cells gain comparison=identity_artefact_vs_fake distribution=normal)"
# Uniform inputs share a few scales, so each operand's rounding to bf16, about 2^-9, does not average out.
near 1.0635 0.4 "$(cells gain comparison=identity_artefact_vs_fake distribution=uniform)"
succeeds h5ls "y.h5/128x256x128 normal/nvfp4:global=1/identity_artefact"
contains y.svg real_vs_fake

testing "accumulation, against an H100's measurements"
succeeds qg-table-accumulation --quick --csv --plot y.svg
near 5.5e-4 10 "$(cells relative_norm "adder=e4m3 h100 fast" distribution=normal k=1024)"
near 1.4e-4 15 "$(cells relative_norm "adder=e4m3 h100 promoted" distribution=normal k=1024)"
near 7.0e-2 15 "$(cells relative_norm "adder=e4m3 h100 fast" distribution=halfnormal k=4096)"
near 6.2e-4 15 "$(cells relative_norm "adder=e4m3 h100 promoted" distribution=halfnormal k=4096)"
between 0 1e-5 "$(cells relative_norm chip=b200)"
contains y.svg halfnormal

testing "format errors, against the published ones"
succeeds qg-table-format-mse --quick --csv --plot y.svg
between -0.03 0.03 "$(cells difference quantity=relative_mse "source=Quartet II, unbiasedness.ipynb")"
for rounding in nearest stochastic; do
    between -0.03 0.03 "$(cells difference quantity=relative_mse "method=mxfp4 absmax, $rounding")"
done
# QuEST's are from a separate quantizer: the published figure is between them.
near 2.70e-2 3 "$(cells ours quantity=relative_mse "method=mxfp4 QuEST, as released")"
near 1.271e-2 1 "$(cells ours quantity=relative_mse "method=mxfp4 QuEST, nearest scale")"
between -0.01 0.01 "$(cells difference data=analytic)"
contains y.svg published

testing "attention's adder against the context, against an H100's measurements"
succeeds qg-table-attn-context --quick --device cpu --csv --plot y.svg
near 0.0338 1 "$(cells adder_error v=positive keys=2048 recipe=fa3-e4m3)"
between 0 0.002 "$(cells adder_error v=positive recipe=vllm-e4m3)"
between 0 0.003 "$(cells relative_norm v=positive keys=2048 recipe=fa3-e4m3 comparison=fake_vs_reference)"
contains y.svg sage2

testing "Hopper's recipes, which have no time on a CPU"
succeeds qg-table-attn-speed --quick --device cpu --csv --plot y.svg
near 0.99856 0.02 "$(cells cosine distribution=normal recipe=fa3-e4m3)"
near 0.99925 0.02 "$(cells cosine distribution=normal recipe=sage2)"
equals "$(cells tflops | xargs)" ""
contains y.svg outliers
