/* The Gaussian error figures of the Quartet papers, measured again. */
#include <math.h>
#include <stdlib.h>

#include "harness/harness.h"

static const char quartet[] = "Quartet, Table 2";
static const char quartet_grids[] = "Quartet, mse_fitting.ipynb";
static const char quartet_2[] = "Quartet II, unbiasedness.ipynb";

typedef struct {
    table results;
    table errors; /* what the plot shows: each MSE, once as ours and once as published */
} study;

static void add_row(study *all, const char *method, const char *data, const char *quantity, double ours,
                    double published, const char *source)
{
    table_row(&all->results);
    table_text(&all->results, "method", method);
    table_text(&all->results, "data", data);
    table_text(&all->results, "quantity", quantity);
    table_number(&all->results, "ours", ours);
    table_published(&all->results, ours, published, source);
}

static void add_error(study *all, const char *method, const char *data, double ours, double published,
                      const char *source)
{
    add_row(all, method, data, "relative_mse", ours, published, source);
    for (int is_published = 0; is_published < 2; is_published++) {
        table_row(&all->errors);
        table_text(&all->errors, "method", method);
        table_text(&all->errors, "whose", is_published ? "published" : "quantgap");
        table_number(&all->errors, "relative_mse", is_published ? published : ours);
    }
}

static void study_formats(study *all)
{
    static const struct {
        const char *spec;
        double published;
    } formats[] = {
        {"nvfp4", 9.0e-3},
        {"nvfp4:scale=4over6", 7.6e-3},
        {"nvfp4:block=16x16", 12.4e-3},
        {"nvfp4:block=16x16:scale=4over6", 12.4e-3},
    };
    size_t side = run.quick ? 1024 : 8192;
    char *data = format_text("%zux%zu", side, side);
    qg_tensor x = run_random(QG_NORMAL, 0, QG_F32, side, side);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        progress_step(formats[i].spec, 1);
        qg_format format = run_format(formats[i].spec, 0);
        qg_row_error error;
        check(qg_measure_rows(run.context, &x, &format, &error));
        add_error(all, formats[i].spec, data, error.relative_mse, formats[i].published, quartet_2);
    }
    qg_tensor_free(&x);
    free(data);
}

static void study_methods(study *all)
{
    static const struct {
        const char *name;
        qg_quartet_method method;
        double octaves, mse, misalignment;
        const char *source;
    } methods[] = {
        {"nvfp4 with headroom, nearest", QG_QUARTET_NEAREST, 8, 9.0e-3, 7.92e-3, quartet_2},
        {"nvfp4 with headroom, stochastic", QG_QUARTET_STOCHASTIC, 8, 23.5e-3, 0, quartet_2},
        {"nvfp4, MS-EDEN", QG_QUARTET_MS_EDEN, 8, 9.8e-3, 0.56e-3, quartet_2},
        {"mxfp4 absmax, stochastic", QG_QUARTET_ABSMAX_STOCHASTIC, 0, 2.77e-2, 0, quartet},
        {"mxfp4 absmax, nearest", QG_QUARTET_ABSMAX, 0, 1.37e-2, 9.3e-3, quartet},
        {"mxfp4 QuEST, as released", QG_QUARTET_QUEST, 0, 1.32e-2, 1.3e-2, quartet},
        {"mxfp4 QuEST, nearest scale", QG_QUARTET_QUEST_NEAREST, 0, 1.32e-2, 1.3e-2, quartet},
    };
    size_t rows = run.quick ? 1 << 12 : 1 << 17;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        progress_step(methods[i].name, 1);
        qg_row_error error;
        check(qg_measure_quartet(run.context, methods[i].method, rows, methods[i].octaves, run.seed, &error));
        char *data = format_text("%zux128%s", rows, methods[i].octaves > 0 ? ", rows times 1 to 256" : "");
        add_error(all, methods[i].name, data, error.relative_mse, methods[i].mse, methods[i].source);
        add_row(all, methods[i].name, data, "misalignment", error.misalignment, methods[i].misalignment,
                methods[i].source);
        free(data);
    }
}

static void study_averaged_products(study *all)
{
    enum { MOST = 6, QUICK = 3, SIZE = 256 };
    const struct {
        const char *name;
        qg_quartet_method method;
        size_t count;
        double published[MOST];
    } methods[] = {
        /* Published as -log2(relative MSE) / 2. */
        {"nvfp4 with headroom, stochastic",
         QG_QUARTET_STOCHASTIC,
         6,
         {pow(4, -2.197), pow(4, -3.196), pow(4, -4.196), pow(4, -5.197), pow(4, -6.197), pow(4, -7.196)}},
        {"the same with 4over6", QG_QUARTET_STOCHASTIC_4OVER6, 4, {35.84e-3, 9.11e-3, 2.44e-3, 0.77e-3}},
    };
    /* Thousands of calls this small wait for their threads longer than they compute, on a busy machine. */
    size_t threads = qg_threads(run.context);
    check(qg_set_threads(run.context, 1));
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        progress_step("averaged products", 1);
        size_t count = run.quick ? QUICK : methods[i].count;
        double errors[MOST];
        check(qg_measure_averaged_product(run.context, methods[i].method, SIZE, run.seed, errors, count));
        for (size_t j = 0; j < count; j++) {
            char *data = format_text("%d^3 product, mean of %d", SIZE, 1 << 2 * j);
            add_row(all, methods[i].name, data, "relative_mse", errors[j], methods[i].published[j],
                    quartet_2);
            free(data);
        }
    }
    check(qg_set_threads(run.context, threads));
}

static void study_grid(study *all, const char *name, const double *points, size_t count,
                       double published_scale, double published_mse)
{
    double scale = qg_best_gaussian_scale(points, count);
    add_error(all, name, "analytic", qg_gaussian_grid_mse(points, count, scale), published_mse,
              quartet_grids);
    add_row(all, name, "analytic", "scale", scale, published_scale, quartet_grids);
}

static void study_grids(study *all)
{
    /* By bits from 1: the largest point, and the MSE. */
    static const double published[][2] = {
        {0.79788, 0.363380},   {1.49353, 0.118846},   {2.05107, 0.0374397},  {2.51393, 0.0115429},
        {2.91609, 3.49521e-3}, {3.27660, 1.04005e-3}, {3.60104, 3.04366e-4}, {3.88500, 8.78212e-5},
    };
    for (size_t bits = 1; bits <= COUNT_OF(published); bits++) {
        double points[1 << (COUNT_OF(published) - 1)];
        size_t count = (size_t)1 << (bits - 1);
        for (size_t i = 0; i < count; i++)
            points[i] = (double)(2 * i + 1) / (double)(2 * count - 1);
        char *name = format_text("best uniform grid of %zu", 2 * count);
        study_grid(all, name, points, count, published[bits - 1][0], published[bits - 1][1]);
        free(name);
    }
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    study_grid(all, "e2m1 with the best scale", e2m1, COUNT_OF(e2m1), 0.487079, 0.0126849);
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            .summary =
                "Measures the error of 4-bit quantizers and of the best grids on Gaussian data, beside\n"
                "the figures that the Quartet and Quartet II papers publish.",
            .takes = TAKES_PLOT | TAKES_QUICK},
        argc, argv);
    study all = {0};
    progress_begin(4 + 7 + 2); /* the rows of the first three studies */
    study_formats(&all);
    study_methods(&all);
    study_averaged_products(&all);
    study_grids(&all);

    run_plot(&(plot){PLOT_DOTS, "Quantization error on Gaussian data", .position = "method",
                     .value = "relative_mse", .value_label = "relative mean squared error", .series = "whose",
                     .log_value = true},
             &all.errors);
    run_note("The data are N(0, 1) in float32. difference is ours / published - 1.");
    run_note("%s", "");
    run_show(&all.results, NULL, ALL_ROWS);
    run_note("%s", "");
    run_note(
        "QuEST's released code rounds its scale down to a power of two, which clips two blocks in three");
    run_note("at 1.5 and does not give the paper's figures; the nearest power of two comes close to them.");
    run_note("The notebook's search stops short on the finest grids: its scales give its errors here too.");
    table_free(&all.errors);
    return run_finish(&all.results);
}
