#include "analysis/ranking.h"

#include "analysis/differences.h"
#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>

enum { RUN = 1024, MOST_WHOLE_CHECKS = 6 };

static const double close_share = 0.9;     /* of nonzero values */
static const double float32_sums = 1e-5;   /* the relative norm that another order of summation stays under */
static const double bf16_roundings = 6e-3; /* and that of a few roundings to bf16 */

const char *qg_verdict_name(qg_verdict verdict)
{
    static const char *const names[] = {"exact", "close", "gain", "none"};
    return (size_t)verdict < QG_LENGTH(names) ? names[verdict] : NULL;
}

/* Figures that leave out most pairs, as NaN or Inf, say nothing about the output. */
static bool is_measured(const qg_metrics *error)
{
    return error->count > error->non_finite;
}

double qg_residual(const qg_metrics *error)
{
    return is_measured(error) ? sqrt(1 - error->cosine * error->cosine) : 1;
}

bool qg_mostly_agrees(const qg_entry *entry)
{
    return entry->agreement > 0.5;
}

bool qg_resembles(const qg_entry *entry)
{
    return qg_mostly_agrees(entry) || qg_residual(&entry->candidate.error) < M_SQRT1_2;
}

qg_status qg_crop(qg_context *context, const qg_tensor *tensor, qg_window window, qg_tensor *part)
{
    QG_TRY(qg_tensor_create(context, tensor->type, qg_matrix_shape(window.rows, window.columns), part));
    size_t size = qg_type_size(tensor->type), columns = qg_columns(&tensor->shape);
    for (size_t row = 0; row < window.rows; row++)
        memcpy((char *)part->data + row * window.columns * size,
               (const char *)tensor->data + ((window.row + row) * columns + window.column) * size,
               window.columns * size);
    return QG_OK;
}

static bool fits(const qg_tensor *tensor, qg_type type)
{
    size_t count = qg_count(&tensor->shape);
    for (size_t first = 0; first < count && type != tensor->type; first += RUN) {
        double values[RUN];
        float storage[RUN];
        qg_shape shape = {1, {qg_min_size(RUN, count - first)}};
        qg_tensor exact = {values, QG_F64, .shape = shape}, rounded = {storage, type, .shape = shape};
        qg_load_doubles(tensor, first, shape.sizes[0], values);
        qg_store_doubles(&rounded, 0, shape.sizes[0], values);
        if (qg_count_differences(&exact, &rounded).different)
            return false;
    }
    return true;
}

/* Files often hold bf16 results as float32. */
static qg_type narrowest_type(const qg_tensor *tensor)
{
    if (qg_type_size(tensor->type) == 2)
        return tensor->type;
    return fits(tensor, QG_BF16)   ? QG_BF16
           : fits(tensor, QG_FP16) ? QG_FP16
           : fits(tensor, QG_F32)  ? QG_F32
                                   : QG_F64;
}

/* A window of the sample's size that holds this place. */
static qg_window window_at(const qg_ranking *ranking, size_t row, size_t column)
{
    qg_window window = ranking->window;
    window.row = qg_min_size(row, qg_rows(&ranking->output->shape) - window.rows);
    window.column = qg_min_size(column, qg_columns(&ranking->output->shape) - window.columns);
    return window;
}

static size_t count_informative(const qg_tensor *tensor, qg_window window)
{
    size_t count = 0;
    for (size_t row = window.row; row < window.row + window.rows; row++)
        for (size_t column = window.column; column < window.column + window.columns; column++) {
            double value;
            qg_load_doubles(tensor, row * qg_columns(&tensor->shape) + column, 1, &value);
            count += value != 0 && isfinite(value);
        }
    return count;
}

/* Padding and dead rows would match every candidate. */
static qg_window choose_window(const qg_ranking *ranking)
{
    const qg_shape *shape = &ranking->output->shape;
    qg_window best = ranking->window;
    size_t best_count = 0, enough = best.rows * best.columns / 2;
    for (size_t row = 0; row < qg_rows(shape) && best_count <= enough; row += best.rows)
        for (size_t column = 0; column < qg_columns(shape) && best_count <= enough; column += best.columns) {
            qg_window window = window_at(ranking, row, column);
            if (ranking->from_end) {
                window.row = qg_rows(shape) - window.rows - window.row;
                window.column = qg_columns(shape) - window.columns - window.column;
            }
            size_t count = count_informative(ranking->output, window);
            if (count > best_count) {
                best = window;
                best_count = count;
            }
        }
    return best;
}

qg_status qg_ranking_begin(qg_ranking *ranking, size_t rows, size_t columns)
{
    const qg_tensor *output = ranking->output;
    QG_TRY(qg_check_host_tensor(ranking->context, output));
    if (!qg_count(&output->shape))
        return QG_FAIL(ranking->context, QG_BAD_DATA, "there is nothing to explain: the output is %s",
                       qg_describe_shape(&output->shape).text);
    ranking->has_exact = false;
    ranking->output_type = narrowest_type(output);
    ranking->window = (qg_window){0, 0, qg_min_size(rows, qg_rows(&output->shape)),
                                  qg_min_size(columns, qg_columns(&output->shape))};
    ranking->window = choose_window(ranking);
    return qg_crop(ranking->context, output, ranking->window, &ranking->sample);
}

/* Renders the entry in a window, and sets its figures against `wanted`, which is the output there. */
static qg_status score(const qg_ranking *ranking, qg_entry *entry, qg_window window, const qg_tensor *wanted,
                       qg_tensor *values, qg_differences *differences)
{
    QG_TRY(ranking->render(ranking->search, entry->choice, window, values));
    values->shape = wanted->shape;
    *differences = qg_count_differences(wanted, values);
    entry->candidate.identical = 1 - (double)differences->different / (double)qg_count(&wanted->shape);
    entry->agreement =
        differences->nonzero ? 1 - (double)differences->different / (double)differences->nonzero : 0;
    return qg_measure(ranking->context, wanted, values, NULL, &entry->candidate.error);
}

static qg_status score_sample(const qg_ranking *ranking, qg_entry *entry)
{
    qg_tensor values = {0};
    qg_differences differences;
    qg_status status = score(ranking, entry, ranking->window, &ranking->sample, &values, &differences);
    qg_tensor_free(&values);
    return status;
}

qg_status qg_ranking_add(qg_ranking *ranking, qg_choice choice, const qg_candidate *candidate)
{
    if (ranking->count == ranking->capacity) {
        qg_entry *grown = reallocarray(ranking->entries, 2 * ranking->capacity + 64, sizeof *grown);
        if (!grown)
            return QG_FAIL(ranking->context, QG_OUT_OF_MEMORY, "not enough memory for the candidates");
        ranking->entries = grown;
        ranking->capacity = 2 * ranking->capacity + 64;
    }
    qg_entry *entry = &ranking->entries[ranking->count];
    *entry = (qg_entry){*candidate, choice, .order = ranking->count};
    QG_TRY(score_sample(ranking, entry));
    ranking->has_exact |= entry->candidate.identical == 1;
    ranking->count++;
    return QG_OK;
}

static double distance(const qg_entry *entry)
{
    return is_measured(&entry->candidate.error) ? entry->candidate.error.relative_norm : INFINITY;
}

static int compare_entries(const void *a, const void *b)
{
    const qg_entry *left = a, *right = b;
    if (left->candidate.identical != right->candidate.identical)
        return left->candidate.identical > right->candidate.identical ? -1 : 1;
    if (distance(left) != distance(right))
        return distance(left) < distance(right) ? -1 : 1;
    return left->order < right->order ? -1 : 1;
}

static bool shows_gain(const qg_metrics *error, double largest_residual)
{
    double residual = qg_residual(error);
    return residual < largest_residual && fabs(error->gain - 1) > residual * fabs(error->gain);
}

static qg_verdict judge(const qg_entry *entry)
{
    if (entry->candidate.identical == 1)
        return QG_VERDICT_EXACT;
    if (entry->agreement >= close_share || distance(entry) < float32_sums)
        return QG_VERDICT_CLOSE;
    return shows_gain(&entry->candidate.error, bf16_roundings) ? QG_VERDICT_GAIN : QG_VERDICT_NONE;
}

/* The plainest entry with no mistake among those that a gain brings nearest, give or take rounding; or NULL.
 */
static const qg_entry *most_parallel(const qg_ranking *ranking)
{
    const qg_entry *end = ranking->entries + ranking->count, *plainest = NULL;
    double least = 1;
    for (const qg_entry *entry = ranking->entries; entry < end; entry++)
        least = entry->candidate.mistake[0] ? least : fmin(least, qg_residual(&entry->candidate.error));
    for (const qg_entry *entry = ranking->entries; entry < end; entry++)
        if (!entry->candidate.mistake[0] && qg_residual(&entry->candidate.error) <= 1.1 * least + 1e-7 &&
            (!plainest || entry->order < plainest->order))
            plainest = entry;
    return plainest;
}

/* Of sorted entries: the first if it shares most bits, else the nearest, unless a gain explains much more.
 * With nothing like the output, nearness is chance, and the plainest serves to show where the differences
 * are. */
static const qg_entry *choose_subject(const qg_ranking *ranking)
{
    const qg_entry *nearest = ranking->entries, *parallel = most_parallel(ranking);
    const qg_entry *plainest = nearest;
    if (qg_mostly_agrees(nearest))
        return nearest;
    for (const qg_entry *entry = ranking->entries; entry < ranking->entries + ranking->count; entry++) {
        nearest = distance(entry) < distance(nearest) ? entry : nearest;
        plainest = entry->order == 0 ? entry : plainest;
    }
    bool by_gain =
        parallel && judge(nearest) > QG_VERDICT_CLOSE &&
        shows_gain(&parallel->candidate.error, fmin(fmax(distance(nearest) / 2, bf16_roundings), 0.5));
    return by_gain ? parallel : qg_resembles(nearest) ? nearest : plainest;
}

/* Variants that agree on the sample may part elsewhere. Scores the exact entries again around a place where
 * the first of them fails, and keeps the new figures if one of them passes there. */
static qg_status narrow_down(qg_ranking *ranking, size_t place, bool *narrowed)
{
    size_t columns = qg_columns(&ranking->output->shape), exact = 0;
    while (exact < ranking->count && ranking->entries[exact].candidate.identical == 1)
        exact++;
    ranking->window = window_at(ranking, place / columns, place % columns);
    qg_tensor_free(&ranking->sample);
    QG_TRY(qg_crop(ranking->context, ranking->output, ranking->window, &ranking->sample));
    qg_entry *again = qg_allocate(ranking->context, exact, sizeof *again);
    if (!again)
        return QG_OUT_OF_MEMORY;
    qg_status status = QG_OK;
    *narrowed = false;
    for (size_t i = 0; i < exact && status == QG_OK; i++) {
        again[i] = ranking->entries[i];
        status = score_sample(ranking, &again[i]);
        *narrowed |= again[i].candidate.identical == 1;
    }
    if (status == QG_OK && *narrowed)
        memcpy(ranking->entries, again, exact * sizeof *again);
    free(again);
    return status;
}

static qg_status check_on_whole(qg_ranking *ranking, qg_entry *subject, qg_tensor *values,
                                qg_differences *differences)
{
    const qg_shape *shape = &ranking->output->shape;
    qg_window whole = {0, 0, qg_rows(shape), qg_columns(shape)};
    for (size_t checks = 1;; checks++) {
        qsort(ranking->entries, ranking->count, sizeof *ranking->entries, compare_entries);
        *subject = *choose_subject(ranking);
        ranking->unrelated = !qg_resembles(subject);
        qg_tensor_free(values);
        QG_TRY(score(ranking, subject, whole, ranking->output, values, differences));
        bool narrowed = false;
        if (ranking->has_exact && differences->different && checks < MOST_WHOLE_CHECKS)
            QG_TRY(narrow_down(ranking, differences->first, &narrowed));
        if (!narrowed)
            return QG_OK;
    }
}

static void summarize(const qg_ranking *ranking, size_t different, qg_explanation *explanation)
{
    static const char *const openings[] = {"Exact match", "Close match", "Match up to a constant gain",
                                           "No match. The nearest"};
    const qg_candidate *best = &explanation->best;
    char *text = explanation->summary;
    size_t size = sizeof explanation->summary, total = qg_count(&ranking->output->shape), equals = 0;
    bool stranger = explanation->verdict == QG_VERDICT_NONE && ranking->unrelated;
    qg_append(text, size, "%s: %s with %s",
              stranger ? "No match, and nothing tried resembles the sample. Set beside"
                       : openings[explanation->verdict],
              best->result, best->settings);
    if (best->mistake[0])
        qg_append(text, size, ", and a mistake: %s", best->mistake);
    if (explanation->verdict == QG_VERDICT_EXACT) {
        qg_append(text, size, ". All %zu values are identical.", total);
        for (size_t i = 1; i < ranking->count; i++)
            equals += ranking->entries[i].candidate.identical == 1;
        if (equals)
            qg_append(text, size, " The sample cannot tell it from %zu other candidate%s.", equals,
                      equals > 1 ? "s" : "");
    } else if (explanation->verdict != QG_VERDICT_CLOSE && shows_gain(&best->error, 0.5)) {
        qg_append(text, size, ". The output is %.5g times it, with %.2g%% of error left.", best->error.gain,
                  100 * qg_residual(&best->error));
    } else {
        qg_append(text, size, ". %zu of %zu values differ", different, total);
        if (best->error.non_finite)
            qg_append(text, size, "; %zu are NaN or Inf on either side", best->error.non_finite);
        if (best->error.max_abs > 0)
            qg_append(text, size, "; the SQNR is %.1f dB", best->error.sqnr_db);
        qg_append(text, size, ".");
    }
}

qg_status qg_ranking_conclude(qg_ranking *ranking, qg_explanation *explanation)
{
    *explanation = (qg_explanation){.tried = ranking->count,
                                    .sampled = qg_count(&ranking->sample.shape),
                                    .count = qg_min_size(ranking->count, QG_MAX_CANDIDATES)};
    qg_entry subject;
    qg_tensor values = {0};
    qg_differences differences;
    qg_status status = check_on_whole(ranking, &subject, &values, &differences);
    if (status == QG_OK) {
        explanation->verdict = judge(&subject);
        /* A sample that agrees so well is no accident, however much is wrong elsewhere. */
        if (explanation->verdict == QG_VERDICT_NONE && ranking->entries[0].agreement >= close_share)
            explanation->verdict = QG_VERDICT_CLOSE;
        explanation->best = subject.candidate;
        for (size_t i = 0; i < explanation->count; i++)
            explanation->ranking[i] = ranking->entries[i].candidate;
        summarize(ranking, differences.different, explanation);
    }
    if (status == QG_OK && explanation->verdict != QG_VERDICT_GAIN) {
        /* Where most values differ, only their sizes tell anything. */
        status = qg_locate_differences(ranking->context, ranking->output, &values,
                                       !qg_mostly_agrees(&subject) && is_measured(&subject.candidate.error),
                                       ranking->axis_names, explanation->where, sizeof explanation->where);
    }
    qg_tensor_free(&values);
    return status;
}

void qg_ranking_free(qg_ranking *ranking)
{
    qg_tensor_free(&ranking->sample);
    free(ranking->entries);
    ranking->entries = NULL;
    ranking->count = ranking->capacity = 0;
}
