#include "plot.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define EMBED(name, path)                                                                                    \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");                  \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(style_script, "plots/style.gp");
EMBED(dots_script, "plots/dots.gp");
EMBED(lines_script, "plots/lines.gp");

enum { LONGEST_LABEL = 90 };

static const char *picture_type(const char *path)
{
    static const char *const types[] = {"png", "svg", "pdf"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(types); i++)
        if (strcasecmp(dot + 1, types[i]) == 0)
            return types[i];
    fail(EXIT_BAD_USAGE, "--plot needs a name that ends in .png, .svg or .pdf, not '%s'", path);
}

/* gnuplot's streams are files in memory: nothing is left behind, and it does not report a full disk itself.
 */
static FILE *memory_file(void)
{
    FILE *file = fdopen(memfd_create("plot", MFD_CLOEXEC), "w+");
    if (!file)
        fail(EXIT_FAILED_RUN, "cannot prepare the plot: %s", strerror(errno));
    return file;
}

static int descriptor_at_start(FILE *file)
{
    if (ferror(file) || fseek(file, 0, SEEK_SET) != 0)
        fail(EXIT_FAILED_RUN, "cannot prepare the plot: %s", strerror(errno));
    return fileno(file);
}

_Noreturn static void report_failure(FILE *messages)
{
    char line[512], last[sizeof line] = "it gave no reason";
    rewind(messages);
    while (fgets(line, sizeof line, messages))
        sscanf(line, " %511[^\n]", last); /* A blank line leaves it as it is. */
    fail(EXIT_FAILED_RUN, "gnuplot failed: %s", last);
}

/* The script sees `data` as its standard input, and prints the picture. */
static void run_gnuplot(FILE *script, FILE *data, FILE *picture)
{
    FILE *messages = memory_file();
    const int streams[] = {descriptor_at_start(data), descriptor_at_start(picture),
                           descriptor_at_start(messages), descriptor_at_start(script)};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < (int)COUNT_OF(streams); i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    char *arguments[] = {"gnuplot", "--default-settings", "/dev/fd/3", NULL};
    pid_t child;
    int error = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail(EXIT_FAILED_RUN, "--plot needs gnuplot (Debian: gnuplot-nox), which could not be run: %s",
             strerror(error));
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        report_failure(messages);
    fclose(messages);
}

void plot_check(const char *path)
{
    picture_type(path);
    FILE *empty = memory_file();
    run_gnuplot(empty, empty, empty);
    fclose(empty);
}

/* gnuplot reads C escapes in a quoted field. */
static const char *in_gnuplot_field(char character)
{
    return character == '"' ? "\\042" : character == '\\' ? "\\\\" : NULL;
}

/* One block of the data, and for the script its length and its widest text. */
static void write_labels(FILE *data, FILE *script, const char *name, const text_list *labels)
{
    size_t widest = 0;
    for (size_t i = 0; i < labels->count; i++) {
        char label[LONGEST_LABEL + 1] = "";
        FILE *shortener = allocated(fmemopen(label, LONGEST_LABEL, "w"));
        write_printable(shortener, labels->items[i] ? labels->items[i] : "", NULL);
        fclose(shortener);
        fprintf(data, "%zu\t\"", i + 1);
        size_t width = write_printable(data, label, in_gnuplot_field);
        fputs("\"\n", data);
        widest = width > widest ? width : widest;
    }
    fputs("\n\n", data);
    fprintf(script, "%s_count = %zu; %s_width = %zu\n", name, labels->count, name, widest);
}

typedef struct {
    size_t panel, series;
    double position, value;
} point;

typedef struct {
    text_list panels, series, categories;
    point *points;
    size_t count;
} plot_data;

static size_t index_of_text(text_list *known, const table *results, size_t row, const char *column)
{
    cell value = column ? table_cell(results, row, column) : (cell){0};
    return text_list_intern(known, value.kind == CELL_TEXT ? value.text : "");
}

static plot_data gather(const plot *design, const table *results)
{
    plot_data all = {0};
    for (size_t row = 0; row < results->row_count; row++) {
        cell value = table_cell(results, row, design->value);
        if (value.kind == CELL_EMPTY || !table_matches(results, row, design->filter))
            continue;
        size_t category =
            index_of_text(&all.categories, results, row, design->kind == PLOT_DOTS ? design->position : NULL);
        all.points = grow_array(all.points, &all.count, sizeof *all.points);
        all.points[all.count - 1] = (point){
            index_of_text(&all.panels, results, row, design->panel),
            index_of_text(&all.series, results, row, design->series),
            design->kind == PLOT_DOTS ? (double)category + 1
                                      : table_cell(results, row, design->position).number,
            value.number,
        };
    }
    if (all.count == 0) { /* An empty frame is drawn. */
        text_list_add(&all.panels, "");
        text_list_add(&all.series, "");
        text_list_add(&all.categories, "");
    }
    return all;
}

static void write_range(FILE *script, const char *name, const plot_data *all, bool of_value, bool log)
{
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < all->count; i++) {
        double number = of_value ? all->points[i].value : all->points[i].position;
        if (isfinite(number) && (!log || number > 0)) {
            low = fmin(low, number);
            high = fmax(high, number);
        }
    }
    if (low > high)
        low = high = 1;
    fprintf(script, "%s_low = %.9e; %s_high = %.9e; %s_log = %d\n", name, low, name, high, name, log);
}

/* plots/style.gp describes the blocks and the variables. */
static void write_data(FILE *data, FILE *script, const plot *design, const plot_data *all)
{
    const char *captions[] = {design->title, design->position_label, design->value_label};
    write_labels(data, script, "caption", &(text_list){captions, COUNT_OF(captions)});
    write_labels(data, script, "panel", &all->panels);
    write_labels(data, script, "series", &all->series);
    write_labels(data, script, "category", &all->categories);
    write_range(script, "position", all, false, design->log_position);
    write_range(script, "value", all, true, design->log_value);
    for (size_t curve = 0; curve < all->panels.count * all->series.count; curve++) {
        fputs("NaN\tNaN\n", data); /* gnuplot does not count an empty block. */
        for (size_t i = 0; i < all->count; i++)
            if (all->points[i].panel * all->series.count + all->points[i].series == curve)
                fprintf(data, "%.9e\t%.9e\n", all->points[i].position, all->points[i].value);
        fputs("\n\n", data);
    }
}

static void save(FILE *picture, const char *path, const char *destination)
{
    char buffer[1 << 16];
    FILE *file = fopen(destination, "wb");
    bool whole = file != NULL;
    rewind(picture);
    for (size_t length; whole && (length = fread(buffer, 1, sizeof buffer, picture)) > 0;)
        whole = fwrite(buffer, 1, length, file) == length;
    if (!whole || fclose(file) != 0)
        fail(EXIT_FAILED_RUN, "cannot write '%s': %s", path, strerror(errno));
}

void plot_draw(const plot *design, const table *results, const char *path, const char *destination)
{
    FILE *script = memory_file(), *data = memory_file(), *picture = memory_file();
    plot_data all = gather(design, results);
    fprintf(script, "type = '%s'; data = '/dev/stdin'\n", picture_type(path));
    write_data(data, script, design, &all);
    fputs(style_script, script);
    fputs(design->kind == PLOT_DOTS ? dots_script : lines_script, script);
    run_gnuplot(script, data, picture);
    save(picture, path, destination);
    fclose(script);
    fclose(data);
    fclose(picture);
    text_list_free(&all.panels);
    text_list_free(&all.series);
    text_list_free(&all.categories);
    free(all.points);
}
