# One row for each category, with a dot for each series. Panels stand side by side. See style.gp.
row_height = max(20, 8 + 6 * series_count)
rows_height = max(min(category_count * row_height, 3600), max(120, 22 * series_count))
label_every = int(ceil(category_count * 16. / rows_height))
left = 25 + letter * category_width + (caption[2] eq "" ? 0 : 25)
panel_size = max(panel_count > 1 ? 300 : 520, letter * panel_width)
gap = 50
top = panel_width > 0 ? 70 : 45
width = max(left + panel_count * (panel_size + gap) - gap + legend_width, letter * caption_width + 40)
height = top + rows_height + 65
eval terminal(width, height)

set xlabel caption[3]
set format x value_format
eval value_axis("x", panel_size / 45)
set xrange [value_from:value_to]
set yrange [category_count + 0.5:0.5]
set tmargin at screen 1 - top / real(height)
set bmargin at screen 65. / height

# Series are staggered within a row, so that equal values all show.
row(position, s) = position + (s - (series_count + 1) / 2.) * 0.6 / series_count
# What the axis cannot hold is written at its end: an exact result has zero error, or an infinite SQNR.
below(value) = value < value_from
above(value) = value > value_to

set multiplot
set label 1 caption[1] at screen 0.5, screen 1 - 18. / height center
set ylabel caption[2]
do for [p = 1:panel_count] {
    set lmargin at screen (left + (p - 1) * (panel_size + gap)) / width
    set rmargin at screen (left + p * (panel_size + gap) - gap) / width
    set label 2 panel[p] at graph 0.5, graph 1 center offset 0, 0.9
    if (p == panel_count) { set key at graph 1.02, graph 1 left top Left reverse samplen 1 spacing 1.2 } else { unset key }
    plot data index 3 every label_every using (NaN):1:ytic("" . (p == 1 ? strcol(2) : "")) notitle, \
        for [s = 1:series_count] data index curve(p, s) using 2:(row($1, s)) with points linestyle s title series[s], \
        for [s = 1:series_count] data index curve(p, s) using (value_from):(row($1, s)):(below($2) ? sprintf("%g", $2) : "") \
            with labels left offset 0.3 + 1.2 * ((s - 1) % 3), 0 textcolor linestyle s notitle, \
        for [s = 1:series_count] data index curve(p, s) using (value_to):(row($1, s)):(above($2) ? "inf" : "") \
            with labels right offset -0.3 - 3 * ((s - 1) % 3), 0 textcolor linestyle s notitle
    unset label 1
    unset ylabel
}
unset multiplot
