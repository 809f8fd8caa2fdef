/* Pictures of a table, drawn by gnuplot with the scripts of plots/, which are built into the binary.
 * Text from the table reaches gnuplot only as data, never as part of a command. */
#ifndef QG_HARNESS_PLOT_H
#define QG_HARNESS_PLOT_H

#include "table.h"

typedef enum {
    PLOT_DOTS,  /* a row of dots for each text in the column `position` */
    PLOT_LINES, /* curves over the numbers in the column `position` */
} plot_kind;

typedef struct {
    plot_kind kind;
    const char *title;
    row_filter filter;
    const char *position, *position_label; /* a column and its label; NULL gives each panel its own axis */
    const char *value, *value_label;
    const char *series; /* NULL, or the column whose texts the legend tells apart */
    const char *panel;  /* NULL, or the column whose texts get a panel each */
    bool log_position;  /* base 2 */
    bool log_value;     /* base 10 */
} plot;

/* Fails unless `path` ends in .png, .svg or .pdf and gnuplot is there to draw it. */
void plot_check(const char *path);

/* Writes the picture, in the type that `path` ends in, to the existing file `destination`. */
void plot_draw(const plot *design, const table *results, const char *path, const char *destination);

#endif
