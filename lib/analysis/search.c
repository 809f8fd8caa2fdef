/* Trying everything with everything would take minutes. So each family is first tried plainly, and only those
 * that come near get their variants and all methods. Mistakes have such a round if nothing was exact without
 * them. */
#include "analysis/search.h"

#include "analysis/differences.h"
#include "analysis/mistakes.h"
#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_NEAR = 24, ROUNDS = 2, WORTH_A_TEAM = 1 << 21 };

/* Two quantizers with unrelated errors of one size are sqrt(2) times as far from each other as from their
 * input. */
static const double near_factor = 2;

/* The residual that a correlation of 0.15 leaves. */
static const double mostly_noise = 0.99;

qg_quantized qg_view_rows(const qg_quantized *whole, size_t first, size_t count, size_t *skipped)
{
    bool blocks = whole->scale_rows > 1;
    *skipped = blocks ? first % whole->block_rows : 0;
    first -= *skipped;
    count += *skipped;
    qg_quantized view = *whole;
    view.release = NULL;
    view.shape = qg_matrix_shape(count, qg_columns(&whole->shape));
    view.codes = (char *)whole->codes + first * whole->row_bytes;
    if (blocks) {
        size_t size = whole->format.scale_type == QG_SCALE_F32 ? sizeof(float) : 1;
        view.scales = (char *)whole->scales + first / whole->block_rows * whole->scale_columns * size;
        view.scale_rows = qg_divide_up(count, whole->block_rows);
    }
    view.block_rows = whole->format.block_rows == QG_WHOLE_AXIS ? count : whole->block_rows;
    return view;
}

/* Thousands of short parallel regions would each wait for any thread that a busy machine holds up. */
static void choose_team(const qg_search *search, bool large)
{
    search->ranking.context->threads = large ? search->threads : 1;
}

static qg_status quantize_operand(qg_search *search, size_t i, const qg_format *format)
{
    qg_quantized *right = &search->right[i];
    if (right->codes && strcmp(right->format.spec, format->spec) == 0)
        return QG_OK;
    search->wrong_by[i] = 0;
    qg_quantized_free(right);
    choose_team(search, qg_count(&search->inputs[i]->shape) >= WORTH_A_TEAM);
    return qg_quantize(search->ranking.context, search->inputs[i], format, right);
}

static qg_status spoil_operand(qg_search *search, size_t i, size_t mistake)
{
    search->operands[i] = &search->wrong[i];
    if (search->wrong_by[i] == mistake)
        return QG_OK;
    search->wrong_by[i] = mistake;
    qg_quantized_free(&search->wrong[i]);
    return qg_make_mistake(search->ranking.context, mistake, search->inputs[i], &search->right[i],
                           &search->wrong[i]);
}

static bool is_spoiled(qg_choice choice, size_t operand)
{
    return choice.mistake && choice.operands >> operand & 1;
}

/* Sets search->operands. QG_UNSUPPORTED means that there is no such candidate. */
static qg_status prepare(qg_search *search, qg_choice choice)
{
    qg_family family;
    if (!qg_family_variant(search->ranking.context, &search->families.items[choice.format], choice.variant,
                           &family))
        return QG_UNSUPPORTED;
    for (size_t i = 0; i < search->operand_count; i++) {
        QG_TRY(quantize_operand(search, i, &family.formats[i]));
        search->operands[i] = &search->right[i];
        if (is_spoiled(choice, i) && !qg_mistake_applies(choice.mistake, &search->right[i]))
            return QG_UNSUPPORTED;
    }
    for (size_t i = 0; i < search->operand_count; i++)
        if (is_spoiled(choice, i))
            QG_TRY(spoil_operand(search, i, choice.mistake));
    return QG_OK;
}

static qg_status render(void *user, qg_choice choice, qg_window window, qg_tensor *values)
{
    qg_search *search = user;
    QG_TRY(prepare(search, choice));
    choose_team(search, window.rows * window.columns > search->sample_rows * search->sample_columns);
    return search->compute(search, choice.method, window, values);
}

static qg_candidate describe_operands(const qg_search *search, qg_choice choice)
{
    static const char *const places[] = {"", "in X, ", "in W, ", "in both operands, "};
    const char *first = search->right[0].format.spec,
               *last = search->right[search->operand_count - 1].format.spec;
    qg_candidate candidate = {0};
    if (strcmp(first, last) == 0)
        qg_append(candidate.settings, sizeof candidate.settings, "--format %s", first);
    else
        qg_append(candidate.settings, sizeof candidate.settings, "--x-format %s --w-format %s", first, last);
    qg_append(candidate.mistake, sizeof candidate.mistake, "%s%s",
              places[search->operand_count > 1 ? choice.operands : 0],
              qg_mistake_description(choice.mistake));
    return candidate;
}

static qg_status try_methods(qg_search *search, qg_choice choice, size_t first, size_t end)
{
    qg_status status = first < end ? prepare(search, choice) : QG_UNSUPPORTED;
    if (status != QG_OK)
        return status == QG_UNSUPPORTED ? QG_OK : status;
    for (choice.method = first; choice.method < end; choice.method++) {
        qg_candidate candidate = describe_operands(search, choice);
        if (search->describe(search, choice, &candidate))
            QG_TRY(qg_ranking_add(&search->ranking, choice, &candidate));
    }
    return QG_OK;
}

static qg_status screen_family(qg_search *search, size_t family, bool with_mistakes)
{
    qg_choice choice = {.format = family};
    if (!with_mistakes)
        return try_methods(search, choice, 0, search->quick_methods);
    for (choice.mistake = 1; choice.mistake < qg_mistake_count(); choice.mistake++)
        for (choice.operands = 1; choice.operands < (size_t)1 << search->operand_count; choice.operands++)
            QG_TRY(try_methods(search, choice, 0, search->quick_methods));
    return QG_OK;
}

static qg_status try_in_full(qg_search *search, qg_choice choice)
{
    for (choice.variant = 0; choice.variant < qg_variant_count(); choice.variant++)
        QG_TRY(try_methods(search, choice, choice.variant ? 0 : search->quick_methods, search->methods));
    return QG_OK;
}

/* Gains are ignored, so that a scaled output leads to its format. */
static double remoteness(const qg_entry *entry)
{
    return qg_mostly_agrees(entry) ? 0 : qg_residual(&entry->candidate.error);
}

static bool is_among(qg_choice choice, const qg_choice *choices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (choices[i].format == choice.format && choices[i].mistake == choice.mistake &&
            choices[i].operands == choice.operands)
            return true;
    return false;
}

/* The nearest of the entries from `first` on, without regard to their methods. */
static size_t choose_near(const qg_ranking *ranking, size_t first, qg_choice near[MOST_NEAR])
{
    double limit = 1;
    for (size_t count = 0; count < MOST_NEAR; count++) {
        const qg_entry *nearest = NULL;
        for (const qg_entry *entry = ranking->entries + first; entry < ranking->entries + ranking->count;
             entry++)
            if (qg_resembles(entry) &&
                (nearest ? remoteness(entry) < remoteness(nearest) : remoteness(entry) <= limit) &&
                !is_among(entry->choice, near, count))
                nearest = entry;
        if (!nearest)
            return count;
        near[count] = nearest->choice;
        limit = fmin(limit, near_factor * remoteness(nearest));
    }
    return MOST_NEAR;
}

static qg_status run_round(qg_search *search, size_t round, size_t hints, const qg_context *caller)
{
    size_t first = search->ranking.count, steps = search->families.count + MOST_NEAR;
    for (size_t family = 0; family < search->families.count; family++) {
        QG_TRY(screen_family(search, family, round));
        if (family < hints && !round)
            QG_TRY(try_in_full(search, (qg_choice){.format = family}));
        qg_report_progress(caller, round * steps + family, ROUNDS * steps);
    }
    qg_choice near[MOST_NEAR];
    size_t count = choose_near(&search->ranking, first, near);
    for (size_t i = 0; i < count; i++) {
        if (round || near[i].format >= hints)
            QG_TRY(try_in_full(search, near[i]));
        qg_report_progress(caller, (round + 1) * steps - MOST_NEAR + i, ROUNDS * steps);
    }
    return QG_OK;
}

static qg_status explain_by_sample(qg_search *search, size_t hints, const qg_context *caller,
                                   qg_explanation *explanation)
{
    qg_ranking *ranking = &search->ranking;
    QG_TRY(qg_ranking_begin(ranking, search->sample_rows, search->sample_columns));
    for (size_t round = 0; round < ROUNDS && !ranking->has_exact; round++)
        QG_TRY(run_round(search, round, hints, caller));
    if (!ranking->count)
        return QG_FAIL(
            ranking->context, QG_BAD_DATA,
            "the output is %s, which fits neither the values, the codes nor the scales of a %s input",
            qg_describe_shape(&ranking->output->shape).text,
            qg_describe_shape(&search->inputs[0]->shape).text);
    return qg_ranking_conclude(ranking, explanation);
}

static qg_status explain(qg_search *search, const qg_context *caller, qg_explanation *explanation)
{
    qg_ranking *ranking = &search->ranking;
    size_t hints = search->families.count;
    QG_TRY(qg_add_usual_families(ranking->context, search->operand_count, &search->families));
    QG_TRY(explain_by_sample(search, hints, caller, explanation));
    /* If the rest of the output does resemble a candidate, the sample fell on a broken tile. */
    if (ranking->unrelated && explanation->verdict == QG_VERDICT_NONE &&
        qg_residual(&explanation->best.error) < mostly_noise) {
        qg_ranking_free(ranking);
        ranking->from_end = true;
        QG_TRY(explain_by_sample(search, hints, caller, explanation));
    }
    qg_report_progress(caller, 1, 1);
    return QG_OK;
}

qg_status qg_search_run(qg_search *search, qg_explanation *explanation)
{
    qg_context *context = search->ranking.context, caller = *context;
    search->ranking.render = render;
    search->ranking.search = search;
    search->threads = context->threads;
    qg_set_progress(context, NULL, NULL); /* Each small product would run through the whole bar. */
    qg_status status = explain(search, &caller, explanation);
    qg_set_progress(context, caller.report, caller.report_user);
    context->threads = search->threads;
    return status;
}

void qg_search_free(qg_search *search)
{
    for (size_t i = 0; i < QG_MAX_OPERANDS; i++) {
        qg_quantized_free(&search->right[i]);
        qg_quantized_free(&search->wrong[i]);
    }
    free(search->families.items);
    qg_ranking_free(&search->ranking);
}
