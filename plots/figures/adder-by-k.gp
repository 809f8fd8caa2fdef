# The adder's error in a product against K.
array adders[6] = ["bf16 h100", "e4m3 h100 fast", "e4m3 h100 promoted", "e4m3 h100 promote=2048", "nvfp4 b200", \
                   "e4m3 b200"]
set logscale xy
set xrange [45:92000]
set xtics 64, 4
set xlabel "K, the length of the sum"
set yrange [1e-9:1]
set ytics 1e-8, 100
set format y power_of_ten
set ylabel "adder's relative error"
set multiplot
do for [p = 1:2] {
    inputs = word("normal positive", p)
    eval pair(p)
    set title (p == 1 ? "X and W normal" : "X and W positive (0 to 1)")
    plot for [s in "2 4 3 1 6 5"] "data/cpu/accumulation.csv" using "k": \
        (pick("relative_norm", is("distribution", inputs) && is("adder", adders[s + 0]))) \
        with linespoints linestyle s + 0 title adders[s + 0]
}
unset multiplot
