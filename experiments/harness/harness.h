/* What every binary shares. A binary is experiments/NAME.c, and its main is:
 *
 *     size_t tokens = 1024;
 *     const option options[] = {{"tokens", "N", "keys (default 1024)", .number = &tokens}, {0}};
 *     run_start(&(program){.summary = "...", .options = options, .takes = TAKES_PLOT}, argc, argv);
 *     table results = {0};
 *     progress_begin(cases);
 *     for (each case) {
 *         progress_step(name, 1);
 *         check(qg_something(run.context, ...));
 *         table_row(&results);
 *         table_metrics(&results, &metrics);
 *     }
 *     run_plot(&(plot){...}, &results);
 *     run_show(&results, "case rmse cosine", ALL_ROWS);
 *     return run_finish(&results);
 *
 * Exit status: 0 success, 1 failed run, 2 bad usage. Files appear only when run_finish() succeeds. */
#ifndef QG_HARNESS_H
#define QG_HARNESS_H

#include "quantgap.h"

#include "fail.h"
#include "options.h"
#include "plot.h"
#include "progress.h"
#include "table.h"
#include "text.h"

/* Every binary has --csv, --no-header, --seed, --threads, --list, --version and --help. These add more. */
enum { TAKES_OUT = 1, TAKES_PLOT = 2, TAKES_QUICK = 4, TAKES_DEVICE = 8, TAKES_PART = 16 };

typedef struct {
    const char *usage;     /* what follows the name in --help; NULL for none but the options */
    const char *summary;   /* whole sentences, with their line breaks */
    const option *options; /* its own, ending with a zeroed row; or NULL */
    text_list *operands;   /* where words that are not options go; NULL refuses them */
    unsigned takes;
} program;

extern struct run_state {
    qg_context *context; /* with the threads, the device and the progress bar set */
    size_t seed;
    bool csv, quick;
    qg_device device;
    qg_group *dump;     /* the root of --out, with the command and the seed; NULL without --out */
    size_t part, parts; /* of --part, from 0; otherwise 0 and 1 */
} run;

/* Reads the command line, answers --help, --version and --list, and checks that the outputs can be made. */
void run_start(const program *description, int argc, char **argv);

/* Fails with the library's message unless the status is QG_OK. `subject`, if not NULL, goes before it. */
void check(qg_status status);
void check_about(const char *subject, qg_status status);

/* Opens a SOURCE, and refuses one that is also an output. Give each operand its own stream. */
qg_source *run_open(const char *text, uint64_t stream);

/* The one tensor of a SOURCE: found, so that its shape can be checked; then read, which closes the source. */
typedef struct {
    qg_source *source;
    size_t index;
    const qg_source_entry *entry;
} run_input;

run_input run_operand(const char *text, uint64_t stream);
qg_tensor run_read(run_input *found);

/* Both at once. The second also takes a tensor of bytes. */
qg_tensor run_load(const char *text, uint64_t stream);
qg_tensor run_load_codes(const char *text, uint64_t stream);

/* A matrix drawn with --seed. */
qg_tensor run_random(qg_distribution distribution, uint64_t stream, qg_type type, size_t rows,
                     size_t columns);

/* Exchanges the last two axes of a tensor that has them. */
void transpose(qg_tensor *tensor);

/* Fails now if that would fail later, for lack of room for the tensor and its copy. */
void check_room_to_transpose(const qg_source_entry *entry);

/* With --seed as its seed. */
qg_format run_format(const char *spec, uint64_t stream);

/* Whether the item with this index belongs to --part. */
bool run_has_item(size_t index);

/* Draws --plot, if it was given. */
void run_plot(const plot *design, const table *results);

/* For people: these print nothing under --csv. A note is one line; "%s" with "" gives an empty one. */
#define ALL_ROWS ((row_filter){0})
void run_show(const table *results, const char *columns, row_filter filter);
void run_note(const char *format, ...) PRINTF_LIKE(1);

/* Under --csv prints every row and column. Then puts the files in place, frees the table, and returns 0. */
int run_finish(table *results);

/* Cells of the current row. Metrics: max_abs, mean_abs, std_abs, mean_error, max_rel, mean_rel, mse, rmse,
 * relative_norm, cosine, sqnr_db, gain, identical and left_out (the pairs with NaN or Inf). */
void table_metrics(table *results, const qg_metrics *metrics);

/* chip, engine, evidence, arithmetic, and seconds if it ran on tensor cores. */
void table_provenance(table *results, const qg_provenance *provenance);

/* The same as attributes, and as lines for people. */
void dump_provenance(qg_group *group, const qg_provenance *provenance);
void note_provenance(const qg_provenance *provenance);

/* published, difference (ours / published - 1) and source; all empty if `source` is NULL. */
void table_published(table *results, double ours, double published, const char *source);

/* Prints the formats, chips and recipes, for --list. */
void write_lists(FILE *file);

#endif
