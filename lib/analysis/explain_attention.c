/* Which recipe, mask and scale give an attention output from elsewhere. The output is ranked as [batch,
 * heads, rows, dim], so that a window is a few queries of one head, and a candidate costs one KV head's work.
 */
#include "quantgap/attn_analysis.h"

#include "analysis/ranking.h"
#include "attn/attention.h"
#include "core/tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLE_ROWS = 64 };

static const double unrelated = 0.7; /* a residual; the noisiest recipes leave about 0.3 */

typedef enum { REAL, FAKE, REFERENCE } method;

typedef enum { AS_GIVEN, CAUSAL, OTHER_CORNER, UNMASKED, ONE_MORE, ONE_FEWER, UNSCALED, MISTAKES } mistake;

/* Beside each recipe as it is. */
static const struct {
    const char *spec, *chip;
    method method;
} variants[] = {
    {"fa3-e4m3:descale=none", NULL, REAL},
    {"fa3-e4m3:descale=bf16", NULL, REAL},
    {"fa3-e4m3:input=fp16", NULL, REAL},
    {"vllm-e4m3:descale=none", NULL, REAL},
    {"fa4-e4m3:descale=none", NULL, REAL},
    {"fa4-e5m2:descale=none", NULL, REAL},
    {"fa4-e4m3:offset=8:threshold=4", NULL, REAL},
    {"fa4-e4m3:offset=4:threshold=4", NULL, REAL},
    {"fa4-e5m2:offset=8:threshold=4", NULL, REAL},
    {"fa4-nvfp4:pv=e4m3", NULL, REAL},
    {"fa4-nvfp4:qk=mxfp8:pv=e4m3", NULL, REAL},
    {"sage1:input=fp16", NULL, REAL},
    {"sage2:input=fp16", NULL, REAL},
    {"sage2:smooth=none", NULL, REAL},
    {"fa4-e4m3", "h100", REAL},
    {"fa4-e5m2", "h100", REAL},
    {"fa3-e4m3", NULL, FAKE},
    {"fa3-e4m3:descale=none", NULL, FAKE},
    {"fa4-e5m2", NULL, FAKE},
    {"fa4-nvfp4", NULL, FAKE},
    {"lite-int8", NULL, FAKE},
    {"sage2", NULL, FAKE},
    {"sage3", NULL, FAKE},
};

typedef struct {
    qg_recipe recipe;
    method method;
} contender;

typedef struct {
    qg_ranking ranking;
    const qg_tensor *q, *k, *v;
    qg_attention_options options;
    qg_attention_problem problem;
    contender *contenders; /* the first is the reference */
    size_t count;
} search;

/* `head_count` heads from `first_head`, counted across batches, as [heads, rows, dim]. */
static qg_status gather(qg_context *context, const qg_tensor *tensor, qg_strides strides, size_t heads,
                        size_t first_head, size_t head_count, size_t tokens, size_t rows, qg_tensor *part)
{
    size_t size = qg_type_size(tensor->type), dim = qg_columns(&tensor->shape);
    QG_TRY(qg_tensor_create(context, tensor->type, (qg_shape){3, {head_count, rows, dim}}, part));
    char *to = part->data;
    for (size_t head = first_head; head < first_head + head_count; head++) {
        for (size_t row = 0; row < rows; row++, to += dim * size) {
            size_t from =
                qg_token_offset(strides, head / heads, head % heads, qg_query_of_row(tokens, rows, row));
            memcpy(to, (const char *)tensor->data + from * size, dim * size);
        }
    }
    return QG_OK;
}

/* The problem with a mistake in it, for these tensors and with its output as [batch, heads, rows, dim]. */
static qg_status pose(const search *job, const qg_tensor inputs[3], qg_attention_layout layout, mistake which,
                      qg_attention_problem *problem)
{
    qg_attention_options options = job->options;
    bool masked = options.causal || options.windowed;
    options.layout = layout;
    options.causal =
        (options.causal || which == CAUSAL || (which == OTHER_CORNER && !masked)) && which != UNMASKED;
    options.windowed &= which != UNMASKED;
    options.top_left ^= which == OTHER_CORNER;
    options.scale = which == UNSCALED ? 1 : options.scale;
    QG_TRY(qg_attention_problem_make(job->ranking.context, &inputs[0], &inputs[1], &inputs[2], &options,
                                     problem));
    problem->last_key += (which == ONE_MORE) - (which == ONE_FEWER);
    if (which == ONE_FEWER && problem->mask == QG_MASK_NONE)
        problem->mask = QG_MASK_CAUSAL;
    size_t of_head = problem->rows * problem->dim;
    problem->out = (qg_strides){problem->heads * of_head, problem->dim, of_head};
    problem->out_shape = (qg_shape){4, {problem->batches, problem->heads, problem->rows, problem->dim}};
    return QG_OK;
}

static qg_status compute(const search *job, const contender *entry, const qg_attention_problem *problem,
                         const qg_tensor inputs[3], qg_tensor *output)
{
    qg_context *context = job->ranking.context;
    QG_TRY(qg_tensor_create(context, job->ranking.output_type, problem->out_shape, output));
    qg_attention_tensors tensors = {&inputs[0], &inputs[1], &inputs[2], output, NULL};
    if (entry->method == REFERENCE)
        return qg_run_attention(context, problem, NULL, &tensors, NULL);
    if (entry->method == FAKE)
        return qg_run_fake_attention(context, problem, &entry->recipe, QG_BF16, &tensors);
    qg_attention_plan plan;
    QG_TRY(qg_attention_plan_make(context, &entry->recipe, problem, &plan));
    return qg_run_attention(context, problem, &plan, &tensors,
                            &(qg_attention_run){.provenance = plan.provenance});
}

/* Some rows of one head, counted across batches. Its whole KV group is gathered, since scales may span that.
 */
static qg_status render_rows(const search *job, qg_choice choice, size_t head, size_t first, size_t count,
                             qg_tensor parts[4], char *to)
{
    qg_context *context = job->ranking.context;
    const qg_attention_problem *whole = &job->problem;
    size_t group = whole->heads / whole->kv_heads, queries = whole->queries, keys = whole->keys;
    QG_TRY(gather(context, job->q, whole->q, whole->heads, head / group * group, group, queries, queries,
                  &parts[0]));
    QG_TRY(gather(context, job->k, whole->kv, whole->kv_heads, head / group, 1, keys, keys, &parts[1]));
    QG_TRY(gather(context, job->v, whole->kv, whole->kv_heads, head / group, 1, keys, keys, &parts[2]));
    qg_attention_problem problem;
    QG_TRY(pose(job, parts, QG_LAYOUT_BHSD, (mistake)choice.mistake, &problem));
    problem.part_first = first;
    problem.part_rows = count;
    QG_TRY(compute(job, &job->contenders[choice.format], &problem, parts, &parts[3]));
    size_t row_bytes = whole->dim * qg_type_size(parts[3].type);
    memcpy(to, (char *)parts[3].data + (head % group * whole->rows + first) * row_bytes, count * row_bytes);
    return QG_OK;
}

static qg_status render(void *user, qg_choice choice, qg_window window, qg_tensor *values)
{
    const search *job = user;
    size_t rows = job->problem.rows;
    if (window.rows == qg_rows(&job->ranking.output->shape)) {
        const qg_tensor inputs[] = {*job->q, *job->k, *job->v};
        qg_attention_problem problem;
        QG_TRY(pose(job, inputs, job->options.layout, (mistake)choice.mistake, &problem));
        return compute(job, &job->contenders[choice.format], &problem, inputs, values);
    }
    QG_TRY(qg_tensor_create(job->ranking.context, job->ranking.output_type,
                            qg_matrix_shape(window.rows, window.columns), values));
    for (size_t done = 0, count; done < window.rows; done += count) {
        size_t row = window.row + done;
        count = qg_min_size(window.rows - done, rows - row % rows);
        qg_tensor parts[4] = {{0}};
        qg_status status =
            render_rows(job, choice, row / rows, row % rows, count, parts,
                        (char *)values->data + done * window.columns * qg_type_size(values->type));
        for (size_t i = 0; i < QG_LENGTH(parts); i++)
            qg_tensor_free(&parts[i]);
        QG_TRY(status);
    }
    return QG_OK;
}

/* What the mistake is called, or NULL if it would change nothing here. */
static const char *describe_mistake(const search *job, mistake which)
{
    const qg_attention_options *options = &job->options;
    bool masked = options->causal || options->windowed, uneven = job->problem.queries != job->problem.keys;
    switch (which) {
    case CAUSAL:
        return !options->causal && job->problem.queries > 1 ? "it has a causal mask, which was not asked for"
                                                            : NULL;
    case OTHER_CORNER:
        return !uneven             ? NULL
               : !masked           ? "it has a causal mask, aligned at the top left, which was not asked for"
               : options->top_left ? "the mask is misaligned: at the bottom right, not the top left"
               : options->causal   ? "the causal mask is misaligned: at the top left, not the bottom right"
                                   : "the window is misaligned: at the top left, not the bottom right";
    case UNMASKED:
        return job->problem.mask != QG_MASK_NONE ? "the mask is missing" : NULL;
    case ONE_MORE:
        return options->causal && job->problem.mask != QG_MASK_NONE
                   ? "the causal mask is misaligned: each query sees one key too many"
                   : NULL;
    case ONE_FEWER:
        return options->causal ? "the causal mask is misaligned: each query misses its own key" : NULL;
    case UNSCALED:
        return job->problem.scale != 1 ? "the softmax scale is missing" : NULL;
    default:
        return "";
    }
}

static qg_status add(search *job, size_t index, mistake which)
{
    static const char *const results[] = {[REAL] = "real", [FAKE] = "fake", [REFERENCE] = "reference"};
    const contender *entry = &job->contenders[index];
    qg_candidate candidate = {.result = results[entry->method], .settings = "no quantization"};
    if (entry->method != REFERENCE)
        snprintf(candidate.settings, sizeof candidate.settings, "--recipe %s%s%s", entry->recipe.spec,
                 entry->recipe.chip.row ? " --chip " : "", entry->recipe.chip.spec);
    snprintf(candidate.mistake, sizeof candidate.mistake, "%s", describe_mistake(job, which));
    return qg_ranking_add(&job->ranking, (qg_choice){.format = index, .mistake = which}, &candidate);
}

/* A mistake shows through any recipe's noise, so the reference finds the likeliest, and recipes try only
 * that. */
static qg_status try_all(search *job)
{
    qg_ranking *ranking = &job->ranking;
    mistake likeliest = AS_GIVEN;
    double least = INFINITY;
    for (mistake which = AS_GIVEN; which < MISTAKES; which++) {
        if (!describe_mistake(job, which))
            continue;
        QG_TRY(add(job, 0, which));
        double residual = qg_residual(&ranking->entries[ranking->count - 1].candidate.error);
        /* An unrelated output is not to be called the nearest of the mistakes. */
        if (which != AS_GIVEN && !(residual < unrelated))
            ranking->count--;
        else if (residual < least) {
            least = residual;
            likeliest = which;
        }
    }
    for (size_t i = 1; i < job->count; i++)
        QG_TRY(add(job, i, AS_GIVEN));
    for (size_t i = 1; i < job->count && likeliest != AS_GIVEN; i++)
        QG_TRY(add(job, i, likeliest));
    return QG_OK;
}

static qg_status enlist(search *job, const char *spec, const char *chip, method how, uint64_t seed)
{
    contender *entry = &job->contenders[job->count];
    entry->method = how;
    QG_TRY(qg_recipe_parse(job->ranking.context, spec, &entry->recipe));
    entry->recipe.seed = seed;
    if (chip)
        QG_TRY(qg_chip_parse(job->ranking.context, chip, &entry->recipe.chip));
    bool is_new = true;
    for (const contender *other = job->contenders; other < entry; other++)
        is_new &= other->method != how || strcmp(other->recipe.spec, spec) != 0 ||
                  strcmp(other->recipe.chip.spec, entry->recipe.chip.spec) != 0;
    job->count += is_new;
    return QG_OK;
}

static qg_status list_contenders(search *job, const qg_recipe *hints, size_t hint_count)
{
    size_t recipes = 0;
    while (qg_recipe_name(recipes))
        recipes++;
    job->contenders = qg_allocate(job->ranking.context, 1 + 2 * hint_count + recipes + QG_LENGTH(variants),
                                  sizeof(contender));
    if (!job->contenders)
        return QG_OUT_OF_MEMORY;
    job->contenders[job->count++] = (contender){.method = REFERENCE};
    for (const qg_recipe *hint = hints; hint < hints + hint_count; hint++) {
        QG_TRY(enlist(job, hint->spec, hint->chip.row ? hint->chip.spec : NULL, REAL, hint->seed));
        QG_TRY(enlist(job, hint->spec, NULL, FAKE, hint->seed));
    }
    for (size_t i = 0; i < recipes; i++)
        QG_TRY(enlist(job, qg_recipe_name(i), NULL, REAL, 0));
    for (size_t i = 0; i < QG_LENGTH(variants); i++)
        QG_TRY(enlist(job, variants[i].spec, variants[i].chip, variants[i].method, 0));
    return QG_OK;
}

/* Under a causal mask the first queries see one tile at most, where recipes differ least. */
static qg_status sample_later_queries(qg_ranking *ranking, size_t rows)
{
    qg_window later = ranking->window;
    size_t slack = rows - qg_min_size(rows, later.row % rows + later.rows);
    later.row += slack * 3 / 4;
    qg_tensor sample = {0};
    qg_metrics change;
    qg_status status = qg_crop(ranking->context, ranking->output, later, &sample);
    if (status == QG_OK)
        status = qg_measure(ranking->context, &sample, &ranking->sample, NULL, &change);
    /* A cosine of exactly 0 means that they are all zero, as padding is. */
    if (status == QG_OK && change.cosine != 0 && !change.non_finite) {
        qg_tensor earlier = ranking->sample;
        ranking->sample = sample;
        ranking->window = later;
        sample = earlier;
    }
    qg_tensor_free(&sample);
    return status;
}

static qg_status explain(search *job, const qg_tensor *output, const qg_recipe *hints, size_t hint_count,
                         qg_tensor *held, qg_explanation *explanation)
{
    const qg_attention_problem *problem = &job->problem;
    size_t group = problem->heads / problem->kv_heads;
    QG_TRY(gather(job->ranking.context, output, problem->q, problem->heads, 0,
                  problem->batches * problem->heads, problem->queries, problem->rows, held));
    held->shape = (qg_shape){4, {problem->batches, problem->heads, problem->rows, problem->dim}};
    QG_TRY(list_contenders(job, hints, hint_count));
    QG_TRY(qg_ranking_begin(&job->ranking, qg_min_size(SAMPLE_ROWS, group * problem->rows), problem->dim));
    QG_TRY(sample_later_queries(&job->ranking, problem->rows));
    QG_TRY(try_all(job));
    return qg_ranking_conclude(&job->ranking, explanation);
}

qg_status qg_explain_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                               const qg_tensor *v, const qg_tensor *output,
                               const qg_attention_options *options, const qg_recipe *hints, size_t hint_count,
                               qg_explanation *explanation)
{
    qg_tensor held = {0};
    search job = {{.context = context, .output = &held, .render = render, .search = &job},
                  q,
                  k,
                  v,
                  .options = options ? *options : (qg_attention_options){0}};
    QG_TRY(qg_check_host_tensor(context, q));
    QG_TRY(qg_check_host_tensor(context, output));
    QG_TRY(qg_attention_problem_make(context, q, k, v, options, &job.problem));
    if (!qg_same_shape(&output->shape, &q->shape) || !qg_count(&q->shape))
        return QG_FAIL(context, QG_BAD_DATA,
                       "the output to explain must have Q's shape, %s, and not be empty; it is %s",
                       qg_describe_shape(&q->shape).text, qg_describe_shape(&output->shape).text);
    const char *axes[] = {"batches", "heads",
                          job.problem.rows < job.problem.queries ? "sampled rows" : "queries", "channels"};
    job.ranking.axis_names = axes;
    qg_status status = explain(&job, output, hints, hint_count, &held, explanation);
    qg_ranking_free(&job.ranking);
    qg_tensor_free(&held);
    free(job.contenders);
    return status;
}
