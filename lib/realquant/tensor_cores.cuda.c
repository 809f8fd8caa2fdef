/* Whether a plan may run on this GPU's tensor cores, and by which route.
 *
 * cuBLASLt promises no order of sums, and chooses a kernel by shape, GPU and version. So before a call is
 * first trusted, it multiplies made-up operands of the same shape and must give the model's bits. */
#include "gpu/runtime.h"
#include "realquant/cpu_product.h"
#include "realquant/library_route.h"
#include "realquant/packed_fp4.h"

enum { TRIAL_ROWS = 32 };

/* Only the first rows hold values. */
typedef struct {
    qg_tensor values;
    qg_quantized first_rows, whole;
} trial_operand;

typedef struct {
    trial_operand x, w;
    qg_tensor expected, got;
} trial;

/* The second half of each row repeats the first, and every other row of W negates it. What is left of such a
 * sum is the adder's error, which shows the order of additions even in a 16-bit result. */
static void mirror_rows(const qg_tensor *values, bool negate)
{
    size_t k = qg_columns(&values->shape);
    for (size_t i = 0; i < qg_rows(&values->shape); i++) {
        float *row = (float *)values->data + i * k;
        for (size_t j = 0; j < k / 2; j++) {
            row[j] *= row[j]; /* A wide range makes every adder cut. */
            row[k / 2 + j] = negate && i % 2 == 0 ? -row[j] : row[j];
        }
    }
}

static qg_status fill_start(qg_context *context, void *to, size_t to_bytes, const void *from,
                            size_t from_bytes)
{
    QG_TRY(qg_gpu_zero(context, to, to_bytes));
    return qg_gpu_copy(context, to, from, from_bytes);
}

static qg_status make_operand(qg_context *context, const qg_quantized *like, bool is_w, trial_operand *made)
{
    size_t rows = qg_rows(&like->shape);
    qg_shape shape = qg_matrix_shape(qg_min_size(rows, TRIAL_ROWS), qg_columns(&like->shape));
    QG_TRY(qg_random_tensor(context, QG_LOGNORMAL, 0, is_w, QG_F32, shape, &made->values));
    mirror_rows(&made->values, is_w);
    qg_format format = like->format;
    format.rotation = 0;
    qg_quantized *first = &made->first_rows, *whole = &made->whole;
    QG_TRY(qg_quantize(context, &made->values, &format, first));
    QG_TRY(qg_quantized_create(context, &format, like->shape, QG_GPU_MEMORY, whole));
    first->global_decode = whole->global_decode = 1;
    QG_TRY(fill_start(context, whole->codes, rows * whole->row_bytes, first->codes,
                      shape.sizes[0] * first->row_bytes));
    size_t scale_row_bytes = first->scale_columns * (format.scale_type == QG_SCALE_F32 ? sizeof(float) : 1);
    return whole->scales ? fill_start(context, whole->scales, whole->scale_rows * scale_row_bytes,
                                      first->scales, first->scale_rows * scale_row_bytes)
                         : QG_OK;
}

static qg_status run_trial(qg_context *context, const qg_gpu_job *job, const qg_library_route *route,
                           trial *t)
{
    QG_TRY(make_operand(context, job->x, false, &t->x));
    QG_TRY(make_operand(context, job->w, true, &t->w));
    qg_gpu_job made_up = {job->plan, &t->x.whole, &t->w.whole, NULL, job->y, false};
    QG_TRY(qg_run_library_route(context, &made_up, route));

    qg_plan corner = *job->plan;
    corner.m = qg_min_size(corner.m, TRIAL_ROWS);
    corner.n = qg_min_size(corner.n, TRIAL_ROWS);
    qg_shape shape = qg_matrix_shape(corner.m, corner.n);
    QG_TRY(qg_tensor_create(context, job->y->type, shape, &t->expected));
    QG_TRY(qg_tensor_create(context, job->y->type, shape, &t->got));
    QG_TRY(qg_cpu_product(context, &corner, &t->x.first_rows, &t->w.first_rows, NULL, &t->expected));
    size_t size = qg_type_size(job->y->type);
    for (size_t row = 0; row < corner.m; row++)
        QG_TRY(qg_gpu_copy(context, (char *)t->got.data + row * corner.n * size,
                           (char *)job->y->data + row * job->plan->n * size, corner.n * size));
    route->call->standing = qg_count_different(&t->got, &t->expected) ? QG_LT_DIFFERENT : QG_LT_TRUSTED;
    return QG_OK;
}

static void free_operand(trial_operand *operand)
{
    qg_tensor_free(&operand->values);
    qg_quantized_free(&operand->first_rows);
    qg_quantized_free(&operand->whole);
}

/* Overwrites y. */
static qg_status settle_standing(qg_context *context, const qg_gpu_job *job, const qg_library_route *route)
{
    qg_progress_function *report = context->report;
    context->report = NULL;
    trial t = {0};
    qg_status status = run_trial(context, job, route, &t);
    context->report = report;
    free_operand(&t.x);
    free_operand(&t.w);
    qg_tensor_free(&t.expected);
    qg_tensor_free(&t.got);
    return status;
}

static qg_status find_trusted_route(qg_context *context, const qg_gpu_job *job, qg_library_route *route)
{
    for (;;) {
        QG_TRY(qg_find_library_route(context, job, route));
        if (!route->call || route->call->standing == QG_LT_TRUSTED || job->probing)
            return QG_OK;
        QG_TRY(settle_standing(context, job, route));
    }
}

qg_status qg_run_tensor_cores(qg_context *context, const qg_gpu_job *job, bool *ran, double *seconds)
{
    const qg_plan *plan = job->plan;
    *ran = false;
    bool is_the_chip = plan->chip.row->compute_capability == qg_gpu_find(context)->compute_capability;
    if (!job->probing && (!is_the_chip || plan->designed || plan->split != SIZE_MAX || job->initial))
        return QG_OK;
    bool packed = qg_packed_fp4_fits(context, job);
    qg_library_route route = {0};
    if (!packed)
        QG_TRY(find_trusted_route(context, job, &route));
    *ran = packed || route.call;
    /* A first run loads kernels and grows the memory pool, so the second is the one to time. */
    for (int run = 0; *ran && run < (seconds ? 2 : 1); run++) {
        if (run)
            QG_TRY(qg_gpu_start_timer(context));
        QG_TRY(packed ? qg_run_packed_fp4(context, job) : qg_run_library_route(context, job, &route));
        if (run)
            QG_TRY(qg_gpu_stop_timer(context, seconds));
    }
    return QG_OK;
}
