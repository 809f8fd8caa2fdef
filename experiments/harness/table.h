/* Rows of results, from which the aligned table, the CSV and the plot are all made.
 *
 *     table results = {0};
 *     table_row(&results);
 *     table_text(&results, "format", format.spec);
 *     table_number(&results, "mse", metrics.mse);
 *
 * A column is made when a cell first names it; that name must outlive the table. Cells not set are empty. */
#ifndef QG_HARNESS_TABLE_H
#define QG_HARNESS_TABLE_H

#include <stdbool.h>

#include "text.h"

typedef struct {
    enum { CELL_EMPTY, CELL_TEXT, CELL_COUNT, CELL_SCIENTIFIC, CELL_FIXED } kind;
    int decimals;
    union {
        char *text;
        double number;
    };
} cell;

typedef struct {
    cell *cells;
    size_t count;
} cell_list;

typedef struct {
    text_list columns;
    cell_list *rows;
    size_t row_count;
} table;

/* Starts a row, which the calls below fill. */
void table_row(table *results);
void table_text(table *results, const char *column, const char *text); /* copied; NULL for an empty cell */
void table_count(table *results, const char *column, size_t count);

/* Aligned as 1.234e-05, or with a fixed number of decimals. CSV always has every digit. */
void table_number(table *results, const char *column, double number);
void table_fixed(table *results, const char *column, double number, int decimals);

/* An empty cell for a column that the table lacks. */
cell table_cell(const table *results, size_t row, const char *column);

/* Puts the rows with the largest numbers in `column` first, NaN before all, and equal ones in their order. */
void table_rank(table *results, const char *column);

/* The rows whose `column` has this text; all rows if `column` is NULL. */
typedef struct {
    const char *column, *text;
} row_filter;

bool table_matches(const table *results, size_t row, row_filter filter);

/* `columns` is names with spaces between, or NULL for all. */
void table_write_aligned(FILE *file, const table *results, const char *columns, row_filter filter);
void table_write_csv(FILE *file, const table *results, bool header);

void table_free(table *results);

#endif
