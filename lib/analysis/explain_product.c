/* The methods for a product: `real` on each chip in each mode, and `fake` in each type. */
#include "analysis/differences.h"
#include "analysis/product.h"
#include "analysis/search.h"
#include "core/tensor.h"
#include "quantgap/fakequant.h"
#include "realquant/plan.h"

enum { SAMPLE_ROWS = 16, SAMPLE_COLUMNS = 32, MOST_METHODS = 64 };

/* cuBLASLt splits K like this when the output is small. */
static const char *const split_chips[] = {"h100:splitk=2", "h100:splitk=3", "h100:splitk=4", "h100:splitk=8",
                                          "h100:splitk=16"};

typedef struct {
    bool fake;
    qg_type fake_type;
    qg_real_options real;
} method;

typedef struct {
    method items[MOST_METHODS];
    size_t count;
} method_list;

static void add_chip(method_list *list, qg_chip chip)
{
    for (size_t i = 0; i < list->count; i++)
        if (!list->items[i].fake && strcmp(list->items[i].real.chip.spec, chip.spec) == 0)
            return;
    list->items[list->count++] = (method){.real = {chip, QG_ACCUMULATE_PROMOTED, NULL}};
    list->items[list->count++] = (method){.real = {chip, QG_ACCUMULATE_FAST, NULL}};
}

static qg_status add_named_chip(qg_context *context, method_list *list, const char *spec)
{
    qg_chip chip;
    QG_TRY(qg_chip_parse(context, spec, &chip));
    add_chip(list, chip);
    return QG_OK;
}

static qg_status list_methods(qg_context *context, const qg_product_options *hints, size_t hint_count,
                              method_list *list, size_t *quick)
{
    const qg_type fake_types[] = {QG_BF16, QG_FP16, QG_F32, QG_F64};
    for (size_t i = 0; i < hint_count; i++) {
        add_chip(list, hints[i].real.chip);
        if (list->count > MOST_METHODS / 4)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "the hints name more than %d chips", MOST_METHODS / 8);
    }
    add_chip(list, (qg_chip){0});
    *quick = list->count + 1;
    for (size_t i = 0; i < QG_LENGTH(fake_types); i++)
        list->items[list->count++] = (method){.fake = true, fake_types[i]};
    for (size_t i = 0; qg_chip_name(i); i++)
        QG_TRY(add_named_chip(context, list, qg_chip_name(i)));
    for (size_t i = 0; i < QG_LENGTH(split_chips); i++)
        QG_TRY(add_named_chip(context, list, split_chips[i]));
    return QG_OK;
}

static bool make_plan(const qg_search *search, const method *way, qg_plan *plan)
{
    return !way->fake && qg_plan_product(search->ranking.context, search->operands[0], search->operands[1],
                                         &way->real, plan) == QG_OK;
}

/* False if the chip cannot do it, or if an earlier method is the same for these operands. */
static bool describe_real(const qg_search *search, const method *methods, size_t index,
                          qg_candidate *candidate)
{
    qg_plan plan, other;
    if (!make_plan(search, &methods[index], &plan) || (plan.chip.split_k > 1 && plan.split == SIZE_MAX))
        return false;
    for (size_t i = 0; i < index; i++)
        if (make_plan(search, &methods[i], &other) && strcmp(other.chip.spec, plan.chip.spec) == 0 &&
            other.promote == plan.promote)
            return false;
    qg_append(candidate->settings, sizeof candidate->settings, " --chip %s", plan.chip.spec);
    bool fast = methods[index].real.accumulation == QG_ACCUMULATE_FAST;
    if (fast || (plan.promote != SIZE_MAX && !plan.chip.promote))
        qg_append(candidate->settings, sizeof candidate->settings, " --accumulate %s",
                  fast ? "fast" : "promoted");
    return true;
}

static bool describe(const qg_search *search, qg_choice choice, qg_candidate *candidate)
{
    const method *methods = search->user, *way = &methods[choice.method];
    candidate->result = way->fake ? "fake" : "real";
    if (way->fake)
        qg_append(candidate->settings, sizeof candidate->settings, " --fake-type %s",
                  qg_type_name(way->fake_type));
    else if (!describe_real(search, methods, choice.method, candidate))
        return false;
    qg_append(candidate->settings, sizeof candidate->settings, " --out-type %s",
              qg_type_name(search->ranking.output_type));
    return true;
}

static qg_status compute(const qg_search *search, size_t index, qg_window window, qg_tensor *values)
{
    qg_context *context = search->ranking.context;
    const method *way = (const method *)search->user + index;
    qg_quantized x = qg_view_rows(search->operands[0], window.row, window.rows, &window.row);
    qg_quantized w = qg_view_rows(search->operands[1], window.column, window.columns, &window.column);
    qg_tensor y;
    QG_TRY(qg_tensor_create(context, search->ranking.output_type,
                            qg_matrix_shape(qg_rows(&x.shape), qg_rows(&w.shape)), &y));
    qg_status status = way->fake ? qg_fake_product(context, &x, &w, way->fake_type, &y)
                                 : qg_real_product(context, &x, &w, &way->real, &y, NULL);
    if (status == QG_OK)
        status = qg_crop(context, &y, window, values);
    qg_tensor_free(&y);
    return status;
}

static qg_status check_shapes(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                              const qg_tensor *output)
{
    qg_shape shape;
    QG_TRY(qg_check_host_tensor(context, x));
    QG_TRY(qg_check_host_tensor(context, w));
    QG_TRY(qg_check_host_tensor(context, output));
    QG_TRY(qg_product_shape(context, &x->shape, &w->shape, &shape));
    if (qg_rows(&output->shape) != qg_rows(&shape) || qg_columns(&output->shape) != qg_columns(&shape))
        return QG_FAIL(context, QG_BAD_DATA, "the output to explain is %s, but the product is %s",
                       qg_describe_shape(&output->shape).text, qg_describe_shape(&shape).text);
    if (!qg_columns(&x->shape))
        return QG_FAIL(context, QG_BAD_DATA, "there is nothing to explain: K is 0");
    return QG_OK;
}

qg_status qg_explain_product(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                             const qg_tensor *output, const qg_product_options *hints, size_t hint_count,
                             qg_explanation *explanation)
{
    QG_TRY(check_shapes(context, x, w, output));
    method_list list = {0};
    size_t quick;
    QG_TRY(list_methods(context, hints, hint_count, &list, &quick));
    qg_search search = {{.context = context, .output = output},
                        SAMPLE_ROWS,
                        SAMPLE_COLUMNS,
                        .operand_count = 2,
                        .inputs = {x, w},
                        .methods = list.count,
                        .quick_methods = quick,
                        .describe = describe,
                        .compute = compute,
                        .user = list.items};
    qg_status status = QG_OK;
    for (size_t i = 0; i < hint_count && status == QG_OK; i++) {
        qg_format w_format = qg_w_format(&hints[i]);
        status = qg_add_family(context, &hints[i].x_format, &w_format, &search.families);
    }
    if (status == QG_OK)
        status = qg_search_run(&search, explanation);
    qg_search_free(&search);
    return status;
}
