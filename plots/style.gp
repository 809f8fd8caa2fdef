# What dots.gp and lines.gp share. experiments/harness/plot.c sets these variables, then runs this and one of them:
#   type                  "png", "svg" or "pdf"
#   data                  a tab-separated file. Blocks 0 to 3 hold numbered texts: the captions (title, position
#                         axis, value axis), panels, series and categories. Then each panel has a block of
#                         (position, value) for each series.
#   KIND_count, _width    for each kind of text, how many there are and the longest one's characters
#   AXIS_low, _high, _log for position and value, the range of what can be drawn, and whether it is logarithmic
# The texts are users' own: never pass one to eval, system or a format.
set encoding utf8
set datafile separator tab
array caption[caption_count]
array panel[panel_count]
array series[series_count]
stats data index 0 using (caption[int($1)] = strcol(2), 0) nooutput
stats data index 1 using (panel[int($1)] = strcol(2), 0) nooutput
stats data index 2 using (series[int($1)] = strcol(2), 0) nooutput
curve(p, s) = 4 + (p - 1) * series_count + (s - 1)

min(a, b) = a < b ? a : b
max(a, b) = a > b ? a : b

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each series has its own marker too.
array colours[7] = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
array markers[8] = [7, 5, 9, 13, 11, 6, 4, 8]
marker_size = type eq "png" ? 2 : type eq "svg" ? 0.75 : 0.8
do for [s = 1:series_count] {
    set style line s linecolor rgb colours[(s - 1) % 7 + 1] pointtype markers[(s - 1) % 8 + 1] \
        pointsize marker_size linewidth 1.6 dashtype 1 + (s - 1) / 7
}
set border linecolor rgb "#555555"
set tics nomirror out scale 0.5, 0.25 textcolor rgb "black"
set grid back linetype 1 linecolor rgb "#E2E2E2"

# Sizes are in units of 1/100 inch. A line of text is 20 high, and a character about 8 wide.
letter = 8.2
terminal(width, height) = \
    type eq "png" ? sprintf("set terminal pngcairo noenhanced size %d,%d font 'sans,10' fontscale 2 linewidth 2", \
                            2 * width, 2 * height) : \
    type eq "svg" ? sprintf("set terminal svg noenhanced size %d,%d font 'sans-serif,13' background 'white'", \
                            width, height) : \
                    sprintf("set terminal pdfcairo noenhanced size %f,%f font 'sans,14'", width / 100., height / 100.)

# The value axis, a little wider than the data.
value_span = value_high > value_low ? value_high - value_low : max(abs(value_high), 1)
value_from = value_log ? 10.**floor(log10(value_low) - 0.05) : value_low - 0.08 * value_span
value_to = value_log ? 10.**ceil(log10(value_high) + 0.05) : value_high + 0.08 * value_span
value_format = value_log ? "%.0te%T" : "%g"
decades = value_log ? floor(log10(value_to / value_from) + 0.5) : 0
# The command for that axis with at most this many labels. A single decade has them at 2 and 5 too.
value_axis(axis, most) = !value_log ? "" : "set logscale " . axis . "; set " . axis . "tics " . \
    (decades == 1 ? "(value_from, 2 * value_from, 5 * value_from, value_to)" : \
                    sprintf("value_from, 1e%d", ceil(decades / real(most))))

# The legend stands to the right of the first row of panels.
legend_width = series_width > 0 ? 85 + letter * series_width : 35
