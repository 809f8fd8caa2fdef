# What each step adds to the error of a product and of attention.
set logscale x
set xrange [1e-8:0.6]
set xtics 1e-8, 100
set format x power_of_ten
set xlabel "relative error of the step" offset 0, 0.4
set yrange [6.5:0.5]
set bmargin at screen 0.33
set key vertical maxrows 2 samplen 0.5
row(position, step) = position + (step - 3) * 0.12
set multiplot

array formats[6] = ["bf16", "int8:block=row", "e4m3", "e4m3", "nvfp4", "mxfp4"]
array format_names[6] = ["bf16", "int8", "e4m3", "e4m3 fast", "nvfp4", "mxfp4"]
array steps[5] = ["x_quantized", "real_adder", "w_quantized", "fake_operands_rounded", "real_output_rounded"]
array step_names[5] = ["X quantized", "adder", "W quantized", "fake's bf16 operands", "output"]
set ytics ()
set for [i = 1:6] ytics add (format_names[i] i)
format_row(unused) = sum [i = 1:6] (is("format", formats[i]) && is("accumulate", "fast") == (i == 4) ? i : 0)
eval panel(0.09, 0.33)
set title "Product"
set key at screen 0, screen 0.14 left top width -4
plot for [s = 1:5] "data/cpu/product-steps.csv" using (pick("relative_norm", is("comparison", steps[s]))): \
    (row(format_row(0), s)) with points linestyle s title step_names[s]

shown = "fa3-bf16 quantgap-int8 sage2 vllm-e4m3 fa3-e4m3 fa4-nvfp4"
array stages[5] = ["qk_error", "adder_error", "v_error", "p_error", "output_error"]
array stage_names[5] = ["Q and K quantized", "adder", "V quantized", "P rounded", "output"]
set ytics ()
set for [i = 1:6] ytics add (word(shown, i) i)
recipe_row(unused) = sum [i = 1:6] (is("recipe", word(shown, i)) ? i : 0)
do for [p = 1:2] {
    v = word("normal positive", p)
    eval panel(0.21 + 0.265 * p, 0.45 + 0.265 * p)
    set title "Attention, V " . v
    if (p == 1) { set key at screen 0.475, screen 0.14 width -1 } else { unset key; set for [i = 1:6] ytics add ("" i) }
    plot for [s = 1:5] "data/cpu/attn-context.csv" using (pick(stages[s], is("v", v) && is("keys", "8192"))): \
        (row(recipe_row(0), s)) with points linestyle s title stage_names[s]
}
unset multiplot
