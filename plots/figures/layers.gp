# Real against fake error, with a point for each layer of a model.
set logscale xy
set format xy "%g"
set xtics (0.003, 0.01, 0.03, 0.1, 0.3)
set ytics (0.003, 0.01, 0.03, 0.1, 0.3)
set xrange [0.002:0.4]
set yrange [0.002:0.4]
set xlabel "fake's relative error"
set ylabel "real's relative error" offset 1, 0
set key at graph 0.98, graph 0.03 right bottom samplen 0.5
set multiplot

array formats[5] = ["int8:block=row", "e4m3", "e4m3", "nvfp4", "mxfp4"]
array names[5] = ["int8", "e4m3 fast", "e4m3", "nvfp4", "mxfp4"]
eval panel(0.085, 0.48)
set title "Linear layers"
plot x with lines linestyle FAKE notitle, \
    for [s = 1:5] "data/cpu/layers-linear.csv" using "fake_error": \
        (pick("real_error", is("format", formats[s]) && is("accumulate", "fast") == (s == 2))) \
        with points linestyle s pointsize 0.7 * marker_size title names[s]

data = "data/cpu/layers-attention.csv"
eval panel(0.59, 0.985)
set title "Attention layers"
plot x with lines linestyle FAKE notitle, \
    for [recipe in "fa3-e4m3 vllm-e4m3 sage2 quantgap-int8"] data using "fake_error": \
        (pick("real_error", is("recipe", recipe))) \
        with points linestyle style_of(recipe) pointsize 0.7 * marker_size title recipe, \
    data using "fake_error":(pick("real_error", column("real_error") > 2 * column("fake_error"))):"layer" \
        with labels right offset -0.8, 0 notitle
unset multiplot
