#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct run_state run;

static struct {
    const char *out, *plot, *part;
    size_t threads, device;
    bool no_header, list, version, help;
} given;

static qg_dump *dump;
static qg_output *picture;

static const struct {
    unsigned taken_with; /* 0 for always */
    option rows[2];
} shared_options[] = {
    {TAKES_QUICK, {{"quick", NULL, "a smaller experiment that takes a moment", .flag = &run.quick}}},
    {TAKES_OUT, {{"out", "FILE.h5", "write the tensors", .text = &given.out}}},
    {TAKES_PLOT, {{"plot", "FILE", "draw the result as .png, .svg or .pdf", .text = &given.plot}}},
    {0, {{"csv", NULL, "print CSV, with every column, in place of the table", .flag = &run.csv}}},
    {0, {{"no-header", NULL, "leave out the CSV's header, to append to another", .flag = &given.no_header}}},
    {TAKES_PART,
     {{"part", "I/N", "take every Nth tensor or layer, from the Ith (1 to N)", .text = &given.part}}},
    {TAKES_DEVICE, {{"device", "auto|cpu|gpu", "where to compute (default auto)", .choice = &given.device}}},
    {0, {{"seed", "N", "for generated tensors, rotations and rounding (default 0)", .number = &run.seed}}},
    {0, {{"threads", "N", "changes only the time (default: one for each core)", .number = &given.threads}}},
    {0, {{"list", NULL, "print the formats, chips and recipes", .flag = &given.list}}},
    {0, {{"version", NULL, "print the version", .flag = &given.version}}},
    {0, {{"help", NULL, "print this text", .flag = &given.help}}},
};

/* A thread that spins at the end of a parallel loop holds the core that its partner needs, which makes a run
 * several times slower on a busy machine. The priority puts this before OpenMP's own start. */
__attribute__((constructor(101))) static void let_idle_threads_sleep(void)
{
    setenv("OMP_WAIT_POLICY", "passive", false);
}

void check_about(const char *subject, qg_status status)
{
    if (status != QG_OK)
        fail(status == QG_BAD_ARGUMENT ? EXIT_BAD_USAGE : EXIT_FAILED_RUN, "%s%s%s", subject ? subject : "",
             subject ? ": " : "", qg_last_error(run.context));
}

void check(qg_status status)
{
    check_about(NULL, status);
}

static void flush_stdout(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        fail(EXIT_FAILED_RUN, "cannot write to standard output: %s", strerror(errno));
}

static void write_help(const program *description, const option_list *options)
{
    printf("Usage: %s %s%s[OPTION]...\n\n%s\n\nOptions:\n", program_invocation_short_name,
           description->usage ? description->usage : "", description->usage ? " " : "", description->summary);
    options_write_help(stdout, options);
    if (description->usage)
        puts("\nSOURCE is FILE.h5:/path, FILE.safetensors:NAME, FILE.npy, FILE.npz:NAME, a model's folder, "
             "or a\n"
             "generated tensor DIST:SHAPE[:TYPE], such as normal:1024x2048.\n"
             "SPEC is NAME[:KEY=VALUE]..., such as e4m3:block=1x128; see --list.");
    puts("\nExit status: 0 success, 1 failed run, 2 bad usage.");
}

static void read_command_line(const program *description, int argc, char **argv)
{
    option_list options = {0};
    options_add(&options, description->options);
    for (size_t i = 0; i < COUNT_OF(shared_options); i++)
        if (!(shared_options[i].taken_with & ~description->takes))
            options_add(&options, shared_options[i].rows);
    options_parse(&options, argc, argv, description->operands);
    if (given.help)
        write_help(description, &options);
    else if (given.version)
        printf("%s (quantgap) %s\n", program_invocation_short_name, qg_version());
    else if (given.list)
        write_lists(stdout);
    if (given.help || given.version || given.list) {
        flush_stdout();
        _exit(EXIT_SUCCESS);
    }
    options_require(&options);
    free(options.items);
}

static void read_part(const char *text)
{
    char *end;
    size_t part = strtoull(text, &end, 10);
    run.parts = *end == '/' ? strtoull(end + 1, &end, 10) : 0;
    if (text[strspn(text, "0123456789/")] || *end || part < 1 || part > run.parts)
        fail(EXIT_BAD_USAGE, "--part needs I/N with I from 1 to N, such as 2/8, not '%s'", text);
    run.part = part - 1;
}

static const char *create_dump(void)
{
    check(qg_dump_create(run.context, given.out, &dump));
    return qg_dump_temporary(dump);
}

static const char *create_picture(void)
{
    check(qg_output_begin(run.context, given.plot, &picture));
    return qg_output_temporary(picture);
}

static void begin_outputs(const char *command)
{
    if (given.plot) {
        plot_check(given.plot);
        create_temporary(create_picture);
    }
    if (!given.out)
        return;
    if (fnmatch("*.@(png|svg|pdf|csv|npy|npz|safetensors)", given.out, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        fail(EXIT_BAD_USAGE, "--out writes HDF5, so '%s' is the wrong name for it", given.out);
    create_temporary(create_dump);
    run.dump = qg_dump_root(dump);
    check(qg_dump_text(run.context, run.dump, "command", command));
    check(qg_dump_count(run.context, run.dump, "seed", run.seed));
}

/* A file opened later must not take the place of a closed standard stream, and get the text meant for it. */
static void occupy_standard_streams(void)
{
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

void run_start(const program *description, int argc, char **argv)
{
    occupy_standard_streams();
    handle_signals();
    argv[0] = program_invocation_short_name;
    char *command = shell_command((size_t)argc, (const char *const *)argv);
    run = (struct run_state){.context = allocated(qg_context_create()), .parts = 1};
    read_command_line(description, argc, argv);
    if (given.part)
        read_part(given.part);
    check(qg_set_threads(run.context, given.threads));
    run.device = (qg_device)given.device;
    check(qg_set_device(run.context, run.device));
    progress_begin(1);
    qg_set_progress(run.context, progress_within_step, NULL);
    begin_outputs(command);
    free(command);
}

static qg_source *protect_from_outputs(qg_source *source)
{
    const char *outputs[] = {given.out, given.plot};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        if (outputs[i] && qg_source_uses_file(source, outputs[i]))
            fail(EXIT_BAD_USAGE, "the output '%s' is also an input", outputs[i]);
    return source;
}

qg_source *run_open(const char *text, uint64_t stream)
{
    qg_source *source;
    check(qg_source_open(run.context, text, run.seed, stream, &source));
    return protect_from_outputs(source);
}

static run_input only_tensor(qg_source *source)
{
    run_input found = {.source = source};
    check(qg_source_single(run.context, found.source, &found.index));
    found.entry = qg_source_entry_at(found.source, found.index);
    return found;
}

run_input run_operand(const char *text, uint64_t stream)
{
    return only_tensor(run_open(text, stream));
}

qg_tensor run_read(run_input *found)
{
    qg_tensor tensor;
    check(qg_source_read(run.context, found->source, found->index, &tensor));
    qg_source_close(found->source);
    *found = (run_input){0};
    return tensor;
}

qg_tensor run_load(const char *text, uint64_t stream)
{
    run_input found = run_operand(text, stream);
    return run_read(&found);
}

qg_tensor run_load_codes(const char *text, uint64_t stream)
{
    qg_source *source;
    check(qg_source_open_codes(run.context, text, run.seed, stream, &source));
    run_input found = only_tensor(protect_from_outputs(source));
    return run_read(&found);
}

qg_tensor run_random(qg_distribution distribution, uint64_t stream, qg_type type, size_t rows, size_t columns)
{
    qg_tensor tensor = {0};
    check(qg_random_tensor(run.context, distribution, run.seed, stream, type, qg_matrix_shape(rows, columns),
                           &tensor));
    return tensor;
}

void transpose(qg_tensor *tensor)
{
    qg_tensor swapped = {0};
    check(qg_tensor_swap_axes(run.context, tensor, tensor->shape.rank - 2, tensor->shape.rank - 1, &swapped));
    qg_tensor_free(tensor);
    *tensor = swapped;
}

void check_room_to_transpose(const qg_source_entry *entry)
{
    double bytes = (double)qg_count(&entry->shape) * (double)qg_type_size(entry->type);
    check_about(entry->name, qg_require_memory(run.context, 2 * bytes));
}

qg_format run_format(const char *spec, uint64_t stream)
{
    qg_format format;
    check(qg_format_parse(run.context, spec, &format));
    format.seed = run.seed;
    format.stream = stream;
    return format;
}

bool run_has_item(size_t index)
{
    return index % run.parts == run.part;
}

void run_plot(const plot *design, const table *results)
{
    if (picture)
        plot_draw(design, results, given.plot, qg_output_temporary(picture));
}

void run_show(const table *results, const char *columns, row_filter filter)
{
    progress_clear();
    if (!run.csv)
        table_write_aligned(stdout, results, columns, filter);
}

void run_note(const char *format, ...)
{
    if (run.csv)
        return;
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    progress_clear();
    write_printable(stdout, allocated(length < 0 ? NULL : line), NULL);
    putchar('\n');
    free(line);
}

int run_finish(table *results)
{
    progress_clear();
    if (run.csv)
        table_write_csv(stdout, results, !given.no_header);
    table_free(results);
    /* What may fail for lack of space comes first, while the older files are still in place. */
    flush_stdout();
    if (dump)
        check(qg_dump_finish(run.context, dump));
    if (picture)
        check(qg_output_commit(run.context, picture));
    qg_context_destroy(run.context);
    return EXIT_SUCCESS;
}
