# A curve for each series. Panels wrap after three, and share their axes; but if the position axis has no caption,
# each panel has its own, which its name labels. See style.gp.
columns = panel_count == 4 ? 2 : min(panel_count, 3)
rows = (panel_count + columns - 1) / columns
panel_size = max(panel_count > 1 ? 340 : 560, letter * panel_width)
panel_height = max(panel_count > 1 ? 300 : 360, 22. * series_count / rows)
left = 90.
width = max(left + columns * (panel_size + 35) + legend_width, letter * caption_width + 40)
height = 35. + rows * (panel_height + 95)
eval terminal(width, height)

own_axes = caption[2] eq ""
array low[panel_count]
array high[panel_count]
do for [p = 1:panel_count] {
    low[p] = own_axes ? position_high : position_low
    high[p] = own_axes ? position_low : position_high
    stats data index curve(p, 1):curve(p, series_count) \
        using (valid(1) ? (low[p] = min($1, low[p]), high[p] = max($1, high[p])) : 0) nooutput
}
margin(p) = 0.04 * (high[p] > low[p] ? high[p] - low[p] : 25)
# Whole steps of 1, 2 or 5 times a power of ten, and few enough for long labels.
decade(span) = 10.**max(0, floor(log10(span / 2.)))
tick(span) = decade(span) * (span > 12 * decade(span) ? 5 : span > 5.5 * decade(span) ? 2 : 1)

if (position_log) { set logscale x 2; set xtics position_low, position_high > 16 * position_low ? 4 : 2; unset mxtics }
eval value_axis("y", 12)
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
    set xrange [position_log ? low[p] / 1.3 : low[p] - margin(p):position_log ? high[p] * 1.3 : high[p] + margin(p)]
    if (!position_log) { set xtics tick(high[p] - low[p] + 2 * margin(p)) }
    set xlabel (own_axes ? panel[p] : caption[2])
    set label 2 (own_axes ? "" : panel[p]) at graph 0.5, graph 1 center offset 0, 0.9
    set ylabel (across == 0 ? caption[3] : "")
    set format y (across == 0 ? value_format : "")
    if (p == columns) { set key at graph 1.02, graph 1 left top Left reverse invert samplen 2 spacing 1.2 } else { unset key }
    # The first series is drawn last, on top of any that it meets.
    plot for [s = series_count:1:-1] data index curve(p, s) using 1:2 with linespoints linestyle s title series[s]
    unset label 1
}
unset multiplot
