#include "table.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void table_row(table *results)
{
    results->rows = grow_array(results->rows, &results->row_count, sizeof *results->rows);
}

static void set_cell(table *results, const char *column, cell value)
{
    cell_list *row = &results->rows[results->row_count - 1];
    size_t index = text_list_intern(&results->columns, column);
    while (row->count <= index)
        row->cells = grow_array(row->cells, &row->count, sizeof *row->cells);
    if (row->cells[index].kind == CELL_TEXT)
        free(row->cells[index].text);
    row->cells[index] = value;
}

void table_text(table *results, const char *column, const char *text)
{
    set_cell(results, column, text ? (cell){CELL_TEXT, .text = allocated(strdup(text))} : (cell){0});
}

void table_count(table *results, const char *column, size_t count)
{
    set_cell(results, column, (cell){CELL_COUNT, .number = (double)count});
}

void table_number(table *results, const char *column, double number)
{
    set_cell(results, column, (cell){CELL_SCIENTIFIC, .number = number});
}

void table_fixed(table *results, const char *column, double number, int decimals)
{
    set_cell(results, column, (cell){CELL_FIXED, decimals, .number = number});
}

static cell cell_at(const cell_list *row, size_t index)
{
    return index < row->count ? row->cells[index] : (cell){0};
}

static size_t column_index(const table *results, const char *column)
{
    size_t index = 0;
    while (index < results->columns.count && strcmp(results->columns.items[index], column) != 0)
        index++;
    return index;
}

cell table_cell(const table *results, size_t row, const char *column)
{
    return cell_at(&results->rows[row], column_index(results, column));
}

typedef struct {
    double key;
    size_t place;
    cell_list row;
} ranked_row;

static int compare_ranked(const void *first, const void *second)
{
    const ranked_row *a = first, *b = second;
    if (isnan(a->key) != isnan(b->key))
        return isnan(a->key) ? -1 : 1;
    if (islessgreater(a->key, b->key))
        return a->key > b->key ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

void table_rank(table *results, const char *column)
{
    ranked_row *order = allocated(calloc(results->row_count + 1, sizeof *order));
    for (size_t i = 0; i < results->row_count; i++)
        order[i] = (ranked_row){table_cell(results, i, column).number, i, results->rows[i]};
    qsort(order, results->row_count, sizeof *order, compare_ranked);
    for (size_t i = 0; i < results->row_count; i++)
        results->rows[i] = order[i].row;
    free(order);
}

bool table_matches(const table *results, size_t row, row_filter filter)
{
    if (!filter.column)
        return true;
    cell value = table_cell(results, row, filter.column);
    return value.kind == CELL_TEXT && strcmp(value.text, filter.text) == 0;
}

typedef char number_text[48];

static const char *aligned_text(cell value, number_text buffer)
{
    if (value.kind == CELL_EMPTY || value.kind == CELL_TEXT)
        return value.kind == CELL_TEXT ? value.text : "";
    if (isnan(value.number))
        return "nan"; /* printf would show its sign, which means nothing */
    if (value.kind == CELL_COUNT || (value.kind == CELL_FIXED && fabs(value.number) < 1e9))
        snprintf(buffer, sizeof(number_text), "%.*f", value.decimals, value.number);
    else
        snprintf(buffer, sizeof(number_text), value.number == 0 ? "%.0f" : "%.3e", value.number);
    return buffer;
}

typedef struct {
    const char *name;
    size_t index, width;
    bool numeric;
} aligned_column;

static aligned_column measure_column(const table *results, const char *name, row_filter filter)
{
    aligned_column column = {name, column_index(results, name), strlen(name), false};
    for (size_t row = 0; row < results->row_count; row++) {
        if (!table_matches(results, row, filter))
            continue;
        cell value = cell_at(&results->rows[row], column.index);
        size_t width = write_printable(NULL, aligned_text(value, (number_text){0}), NULL);
        column.width = width > column.width ? width : column.width;
        column.numeric |= value.kind > CELL_TEXT;
    }
    return column;
}

/* The header if `row` is NULL. */
static void write_aligned_line(FILE *file, const aligned_column *columns, size_t count, const cell_list *row)
{
    size_t spaces = 0; /* Held back until there is more text, so that no line ends in them. */
    for (size_t i = 0; i < count; i++) {
        number_text buffer;
        const char *text = row ? aligned_text(cell_at(row, columns[i].index), buffer) : columns[i].name;
        size_t padding = columns[i].width - write_printable(NULL, text, NULL);
        spaces += columns[i].numeric ? padding : 0;
        if (*text) {
            fprintf(file, "%*s", (int)spaces, "");
            write_printable(file, text, NULL);
            spaces = 0;
        }
        spaces += 2 + (columns[i].numeric ? 0 : padding);
    }
    fputc('\n', file);
}

void table_write_aligned(FILE *file, const table *results, const char *columns, row_filter filter)
{
    char *words = allocated(strdup(columns ? columns : ""));
    text_list chosen = {0};
    for (char *rest = words; rest;)
        text_list_add(&chosen, strsep(&rest, " "));
    const text_list *names = columns ? &chosen : &results->columns;
    aligned_column *measured = allocated(calloc(names->count + 1, sizeof *measured));
    for (size_t i = 0; i < names->count; i++)
        measured[i] = measure_column(results, names->items[i], filter);
    write_aligned_line(file, measured, names->count, NULL);
    for (size_t row = 0; row < results->row_count; row++)
        if (table_matches(results, row, filter))
            write_aligned_line(file, measured, names->count, &results->rows[row]);
    free(measured);
    text_list_free(&chosen);
    free(words);
}

/* With as few digits as read back to the same double. */
static void write_csv_number(FILE *file, double number)
{
    number_text text = "nan";
    for (int digits = DBL_DIG; !isnan(number) && strtod(text, NULL) != number; digits++)
        snprintf(text, sizeof text, "%.*g", digits, number);
    fputs(text, file);
}

void table_write_csv(FILE *file, const table *results, bool header)
{
    size_t count = results->columns.count;
    for (size_t i = 0; header && i < count; i++)
        fprintf(file, "%s%c", results->columns.items[i], i + 1 < count ? ',' : '\n');
    for (size_t row = 0; row < results->row_count; row++)
        for (size_t i = 0; i < count; i++) {
            cell value = cell_at(&results->rows[row], i);
            if (value.kind == CELL_TEXT)
                write_csv_text(file, value.text);
            else if (value.kind != CELL_EMPTY)
                write_csv_number(file, value.number);
            fputc(i + 1 < count ? ',' : '\n', file);
        }
}

void table_free(table *results)
{
    for (size_t row = 0; row < results->row_count; row++) {
        for (size_t i = 0; i < results->rows[row].count; i++)
            if (results->rows[row].cells[i].kind == CELL_TEXT)
                free(results->rows[row].cells[i].text);
        free(results->rows[row].cells);
    }
    free(results->rows);
    text_list_free(&results->columns);
    *results = (table){0};
}
