# The adder's error in attention against the number of keys, beside all the error that fake quantization shows.
data = "data/cpu/attn-context.csv"
set logscale xy
set xrange [80:230000]
set xtics 128, 4
set xlabel "context length (keys)"
set yrange [1e-8:2]
set ytics 1e-8, 100
set format y power_of_ten
set ylabel "relative error"
set multiplot
do for [p = 1:2] {
    v = word("normal positive", p)
    eval pair(p)
    set title (p == 1 ? "Attention, V normal" : "Attention, V positive (0 to 1)")
    plot data using "keys": \
            (pick("relative_norm", is("v", v) && is("recipe", "fa3-e4m3") && is("comparison", "fake_vs_reference"))) \
            with lines linestyle FAKE title "fake e4m3: whole error", \
        for [recipe in "fa3-e4m3 vllm-e4m3 sage2 fa3-bf16 fa4-e4m3"] data using "keys": \
            (pick("adder_error", is("v", v) && is("recipe", recipe) && is("comparison", "real_vs_reference"))) \
            with linespoints linestyle style_of(recipe) title "adder, " . recipe . (recipe eq "fa4-e4m3" ? " (B200)" : "")
}
unset multiplot
