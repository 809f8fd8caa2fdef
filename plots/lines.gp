# A curve for each series. Panels share their axes' ranges, and wrap after three. See style.gp.
columns = panel_count == 4 ? 2 : min(panel_count, 3)
rows = (panel_count + columns - 1) / columns
panel_size = max(panel_count > 1 ? 340 : 560, letter * panel_width)
panel_height = max(panel_count > 1 ? 300 : 360, 22. * series_count / rows)
left = 90.
width = max(left + columns * (panel_size + 35) + legend_width, letter * caption_width + 40)
height = 35. + rows * (panel_height + 95)
eval terminal(width, height)

set xlabel caption[2]
if (position_log) { set logscale x 2; set xtics position_low, position_high > 16 * position_low ? 4 : 2; unset mxtics }
if (value_log) { set logscale y }
position_span = position_high > position_low ? position_high - position_low : 1
set xrange [position_log ? position_low / 1.3 : position_low - 0.04 * position_span: \
            position_log ? position_high * 1.3 : position_high + 0.04 * position_span]
set yrange [value_from:value_to]
set format x "%.10g"

set multiplot
set label 1 caption[1] at screen 0.5, screen 1 - 18 / height center
do for [p = 1:panel_count] {
    across = (p - 1) % columns
    down = (p - 1) / columns
    set lmargin at screen (left + across * (panel_size + 35)) / width
    set rmargin at screen (left + across * (panel_size + 35) + panel_size) / width
    set tmargin at screen 1 - (65 + down * (panel_height + 95)) / height
    set bmargin at screen 1 - (65 + down * (panel_height + 95) + panel_height) / height
    set label 2 panel[p] at graph 0.5, graph 1 center offset 0, 0.9
    set ylabel (across == 0 ? caption[3] : "")
    set format y (across == 0 ? value_format : "")
    if (p == columns) { set key at graph 1.02, graph 1 left top Left reverse invert samplen 2 spacing 1.2 } else { unset key }
    # The first series is drawn last, on top of any that it meets.
    plot for [s = series_count:1:-1] data index curve(p, s) using 1:2 with linespoints linestyle s title series[s]
    unset label 1
}
unset multiplot
