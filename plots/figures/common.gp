# What the figures share. make/paper.mk sets `file`, a PNG or a PDF, and runs this before one of the others.
# Each has the width of the paper's text, and reads CSVs from data/.
eval file[strlen(file) - 2:] eq "pdf" ? "set terminal pdfcairo noenhanced size 7,2.3 font 'sans,10.5'" : \
    "set terminal pngcairo noenhanced size 1680,552 font 'sans,17' linewidth 2.4"
set output file
set datafile separator comma
set datafile columnheaders
set datafile missing NaN

is(name, text) = strcol(name) eq text
# A column's number in the rows that are wanted. Zero has no place on a logarithmic axis.
pick(name, wanted) = wanted && column(name) > 0 ? column(name) : NaN

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each style has its own marker too.
array colours[9] = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#D55E00", "#009E73"]
array markers[9] = [7, 5, 9, 13, 11, 6, 12, 4, 10]
marker_size = GPVAL_TERM eq "pdfcairo" ? 0.5 : 1.9
do for [s = 1:9] {
    set style line s linecolor rgb colours[s] pointtype markers[s] pointsize marker_size linewidth 1.3
}
FAKE = 10
set style line FAKE linecolor rgb "#555555" linewidth 1.3 dashtype (5, 3)

# A recipe has the same style in every figure.
recipes = "fa3-bf16 fa3-e4m3 vllm-e4m3 sage2 quantgap-int8 fa4-e4m3 lite-int8 fa3-e4m3:rotate=qk quantgap-e4m3"
style_of(recipe) = sum [s = 1:words(recipes)] (word(recipes, s) eq recipe ? s : 0)

set border linecolor rgb "#555555"
set tics nomirror out scale 0.5, 0 textcolor rgb "black"
set grid back linetype 1 linecolor rgb "#E2E2E2" linewidth 0.7
set title offset 0, -0.7
set key Left reverse samplen 2 spacing 1.15
set tmargin at screen 0.89
set bmargin at screen 0.19
power_of_ten = "%.0te%T"

# The command that puts the next panel between two fractions of the width.
panel(left, right) = sprintf("set lmargin at screen %g; set rmargin at screen %g", left, right)
# The same for two panels with one y axis, and a legend on their right.
pair(p) = p == 1 ? panel(0.085, 0.41) . "; unset key" : \
    panel(0.43, 0.755) . "; unset ylabel; set format y ''; set key at screen 0.76, screen 0.89 left top"
