# The error of each attention recipe against its speed on an H100's tensor cores.
data = "data/h100/attn-speed.csv"
shown = "fa3-e4m3 fa3-e4m3:rotate=qk vllm-e4m3 quantgap-e4m3 sage2 lite-int8 quantgap-int8 fa3-bf16"
error(recipe) = pick("relative_norm", is("distribution", inputs) && is("recipe", recipe) && is("engine", "tensor cores"))
overall_tflops(unused) = column("tflops") * column("seconds") / column("total_seconds")
set logscale y
set yrange [1e-3:0.3]
set format y "%g"
set ylabel "relative error" offset 1, 0
set ytics (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
set xtics 200
set autoscale xfix
set offsets 50, 50, 0, 0
set xlabel "TFLOPS (mark: with quantization)"
set multiplot
do for [p = 1:2] {
    inputs = word("normal outliers", p)
    eval pair(p)
    set title (p == 1 ? "Normal inputs" : "Inputs with outliers")
    plot for [recipe in shown] data using (overall_tflops(0)):(error(recipe)):(column("tflops") - overall_tflops(0)):(0) \
            with vectors nohead linestyle style_of(recipe) notitle, \
        for [recipe in shown] data using (overall_tflops(0)):(error(recipe)) \
            with points linestyle style_of(recipe) pointsize 1.3 * marker_size title recipe
}
unset multiplot
