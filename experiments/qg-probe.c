/* Tests the local GPU against its model. */
#include "harness/harness.h"

typedef struct {
    size_t m, n, k;
    qg_type out_type;
} trial;

static const trial trials[] = {
    {256, 384, 2048, QG_F32}, {256, 384, 2048, QG_BF16}, {1, 256, 16400, QG_F32}, {77, 203, 1000, QG_F32}};

/* Two blocks of 128, the second short. */
static const trial recorded = {12, 12, 144, QG_F32};

static qg_probe_report probe(const qg_probe_mode *mode, const qg_chip *chip, const trial *shape)
{
    qg_probe_case request = {mode, *chip, shape->m, shape->n, shape->k, shape->out_type, run.seed};
    qg_probe_report report = {0};
    check_about(mode->name, qg_probe(run.context, &request, &report));
    return report;
}

static void dump_operand(qg_group *parent, const char *name, const char *rows, const qg_quantized *operand)
{
    qg_group *group;
    check(qg_dump_group(run.context, parent, name, &group));
    check(qg_dump_quantized(run.context, group, operand, &(qg_axes){.names = {rows, "k"}}));
}

static void record(const qg_probe_mode *mode, const qg_chip *chip)
{
    qg_probe_report report = probe(mode, chip, &recorded);
    if (report.provenance.engine == QG_ENGINE_TENSOR_CORES) {
        qg_group *group;
        check(qg_dump_group(run.context, run.dump, mode->name, &group));
        check(qg_dump_text(run.context, group, "chip", chip->spec));
        check(qg_dump_text(run.context, group, "accumulate",
                           mode->accumulation == QG_ACCUMULATE_FAST ? "fast" : "promoted"));
        check(qg_dump_tensor(run.context, group, "real", &report.real, &(qg_axes){.names = {"m", "n"}}));
        dump_operand(group, "x", "m", &report.x);
        dump_operand(group, "w", "n", &report.w);
    }
    qg_probe_report_free(&report);
}

/* Returns whether every bit matched. */
static bool test_mode(const qg_probe_mode *mode, const qg_chip *chip, table *results)
{
    size_t outputs = 0, different = 0, on_tensor_cores = 0;
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        qg_probe_report report = probe(mode, chip, &trials[i]);
        outputs += qg_count(&report.real.shape);
        on_tensor_cores +=
            report.provenance.engine == QG_ENGINE_TENSOR_CORES ? qg_count(&report.real.shape) : 0;
        different += report.different;
        if (i == 0) {
            table_row(results);
            table_text(results, "mode", mode->name);
            table_text(results, "x_format", mode->x_format);
            table_text(results, "w_format", mode->w_format);
            table_provenance(results, &report.provenance);
        }
        qg_probe_report_free(&report);
    }
    table_count(results, "outputs", outputs);
    table_count(results, "on_tensor_cores", on_tensor_cores);
    table_count(results, "different", different);
    table_text(results, "verdict", different ? "DIFFERS" : on_tensor_cores ? "matches" : "model only");
    return different == 0;
}

int main(int argc, char **argv)
{
    const char *chip_spec = NULL;
    const option options[] = {
        {"chip", "NAME", "the model to test against (default: the GPU's own)", .text = &chip_spec}, {0}};
    run_start(
        &(program){
            .summary =
                "Runs each kind of product on this machine's GPU, and compares every bit with the model\n"
                "on the CPU. --out saves a small recording of what the tensor cores gave.\n"
                "The exit status is 1 if any bit differs.\n",
            .options = options,
            .takes = TAKES_OUT},
        argc, argv);
    qg_chip chip;
    check(chip_spec ? qg_chip_parse(run.context, chip_spec, &chip) : qg_local_chip(run.context, &chip));
    check(qg_set_device(run.context, QG_DEVICE_GPU));
    const qg_gpu_info *gpu = qg_gpu_find(run.context);
    if (run.dump)
        check(qg_dump_text(run.context, run.dump, "gpu", gpu->name));

    size_t modes = 0, matched = 0;
    while (qg_probe_mode_at(modes))
        modes++;
    table results = {0};
    progress_begin((double)modes);
    for (size_t i = 0; i < modes; i++) {
        const qg_probe_mode *mode = qg_probe_mode_at(i);
        progress_step(mode->name, 1);
        matched += test_mode(mode, &chip, &results);
        table_text(&results, "gpu", gpu->name);
        if (run.dump)
            record(mode, &chip);
    }
    run_note("%s, compute capability %d.%d, against the model of %s", gpu->name, gpu->compute_capability / 10,
             gpu->compute_capability % 10, chip.spec);
    run_note("%s", "");
    run_show(&results, "mode engine outputs different verdict", ALL_ROWS);
    run_finish(&results);
    if (matched < modes)
        fail(EXIT_FAILED_RUN, "%zu of %zu modes differ from the model of %s", modes - matched, modes,
             chip.spec);
    return 0;
}
