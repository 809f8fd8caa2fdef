#include "realquant/library_route.h"

#include "gpu/runtime.h"

enum { ALIGNMENT = 16, BLOCK = QG_LIBRARY_BLOCK, SHORTEST_BLOCK = 16, HOPPER = 90, FEW_ROWS = 32 };

static bool is_aligned(const void *pointer)
{
    return (uintptr_t)pointer % ALIGNMENT == 0;
}

static size_t element_bits(const qg_plan *plan)
{
    return plan->instruction == QG_INSTRUCTION_16_BIT      ? 16
           : plan->instruction == QG_INSTRUCTION_BLOCK_FP4 ? 4
                                                           : 8;
}

/* False for FP6, and for FP4 outside its own instruction. */
static bool choose_type(const qg_plan *plan, const qg_element *element, cudaDataType *type)
{
    if (plan->instruction == QG_INSTRUCTION_16_BIT)
        *type = plan->carrier == QG_FP16 ? CUDA_R_16F : CUDA_R_16BF;
    else if (plan->instruction == QG_INSTRUCTION_INT8)
        *type = CUDA_R_8I;
    else if (plan->instruction == QG_INSTRUCTION_BLOCK_FP4)
        *type = CUDA_R_4F_E2M1;
    else if (element->bits == 8)
        *type = element->exponent_bits == 5 ? CUDA_R_8F_E5M2 : CUDA_R_8F_E4M3;
    else
        return false;
    return true;
}

static bool is_uniform_over_128_rows(const qg_feed *feed, const qg_quantized *operand)
{
    return feed->scales != QG_SCALES_PER_BLOCK || operand->block_rows % BLOCK == 0 ||
           operand->scale_rows == 1;
}

/* The length along K over which neither operand's scale changes, or SIZE_MAX. */
static size_t block_length(const qg_gpu_job *job)
{
    return qg_min_size(qg_block_period(&job->plan->x, job->x), qg_block_period(&job->plan->w, job->w));
}

/* Zeros change no sum, so shorter blocks, such as MXFP8's, are padded to the library's. */
static bool choose_block_scaling(const qg_gpu_job *job, qg_lt_problem *problem)
{
    const qg_plan *plan = job->plan;
    size_t block = block_length(job);
    size_t longer = qg_max_size(qg_block_period(&plan->x, job->x), qg_block_period(&plan->w, job->w));
    if (plan->instruction != QG_INSTRUCTION_FP8 || block > BLOCK || block < SHORTEST_BLOCK ||
        (longer != SIZE_MAX && longer % block))
        return false;
    if (block < BLOCK)
        problem->k = qg_divide_up(plan->k, block) * BLOCK;
    problem->fast_accumulation = false; /* A block ends a chain, so the two agree. */
    problem->x.scaling = problem->w.scaling = QG_LT_BY_1X128;
    if (plan->block_order == QG_BLOCK_SCALES_X_THEN_W)
        return true;
    if (is_uniform_over_128_rows(&plan->w, job->w))
        problem->w.scaling = QG_LT_BY_128X128;
    else if (is_uniform_over_128_rows(&plan->x, job->x))
        problem->x.scaling = QG_LT_BY_128X128;
    return problem->x.scaling != problem->w.scaling;
}

/* The scales that change along K, which only the library can apply. cuBLASLt has no MXFP4. */
static bool choose_inner_scaling(const qg_gpu_job *job, qg_lt_problem *problem)
{
    const qg_plan *plan = job->plan;
    if (qg_plan_uses(plan, QG_SCALES_PER_BLOCK))
        return choose_block_scaling(job, problem);
    if (!qg_plan_uses(plan, QG_SCALES_IN_INSTRUCTION))
        return true;
    bool fp4 = plan->instruction == QG_INSTRUCTION_BLOCK_FP4;
    problem->x.scaling = problem->w.scaling = fp4 ? QG_LT_BY_16_UE4M3 : QG_LT_BY_32_E8M0;
    return plan->x.scales == plan->w.scales && (!fp4 || job->x->format.scale_type == QG_SCALE_UE4M3);
}

static float global_scale(const qg_gpu_job *job)
{
    return job->x->global_decode * job->w->global_decode;
}

/* Only on Hopper is the order known in which the library applies the last scales. */
static bool can_write_y(qg_context *context, const qg_gpu_job *job)
{
    const qg_plan *plan = job->plan;
    qg_type type = job->y->type;
    if (qg_gpu_find(context)->compute_capability != HOPPER || type == QG_F64 || !is_aligned(job->y->data) ||
        plan->n * qg_type_size(type) % ALIGNMENT)
        return false;
    if (plan->instruction == QG_INSTRUCTION_16_BIT) /* Given an alpha of 0, a library may skip the product. */
        return (type == QG_F32 || type == plan->carrier) && !qg_plan_uses(plan, QG_SCALES_LAST) &&
               global_scale(job) != 0;
    if (qg_plan_uses(plan, QG_SCALES_PER_BLOCK))
        return !qg_plan_uses(plan, QG_SCALES_LAST) && job->x->global_decode == 1 &&
               job->w->global_decode == 1;
    /* The library has no kernel with row scales for a few rows, and there a pass costs less. */
    return plan->instruction == QG_INSTRUCTION_FP8 &&
           (plan->total_order == QG_TOTAL_SCALES_JOINED || plan->m > FEW_ROWS || job->probing);
}

static void choose_output(const qg_gpu_job *job, bool writes_y, qg_lt_problem *problem)
{
    const qg_plan *plan = job->plan;
    if (!writes_y) {
        problem->y_type = plan->instruction == QG_INSTRUCTION_INT8 ? CUDA_R_32I : CUDA_R_32F;
        problem->y_stride = qg_round_up(problem->w.rows, ALIGNMENT);
        return;
    }
    problem->y_type = job->y->type == QG_F32    ? CUDA_R_32F
                      : job->y->type == QG_BF16 ? CUDA_R_16BF
                                                : CUDA_R_16F;
    problem->y_stride = plan->n;
    if (plan->instruction == QG_INSTRUCTION_FP8 && problem->x.scaling == QG_LT_UNSCALED)
        problem->x.scaling = problem->w.scaling =
            plan->total_order == QG_TOTAL_SCALES_JOINED ? QG_LT_BY_TENSOR : QG_LT_BY_ROW;
}

qg_status qg_find_library_route(qg_context *context, const qg_gpu_job *job, qg_library_route *route)
{
    const qg_plan *plan = job->plan;
    *route = (qg_library_route){0};
    /* Rows must be multiples of 16 bytes. And some 16-bit kernels begin with what is left over, which would
     * shift every step unless K is whole steps. */
    size_t k = qg_round_up(plan->k, plan->instruction == QG_INSTRUCTION_BLOCK_FP4 ? 32 : 16);
    qg_lt_problem unpadded = {.x.rows = plan->m,
                              .w.rows = plan->n,
                              .k = k,
                              .fast_accumulation = plan->instruction == QG_INSTRUCTION_FP8 &&
                                                   plan->chip.row->fp8_promotion &&
                                                   plan->promote == SIZE_MAX};
    if (!choose_type(plan, &job->x->format.element, &unpadded.x.type) ||
        !choose_type(plan, &job->w->format.element, &unpadded.w.type) ||
        !choose_inner_scaling(job, &unpadded))
        return QG_OK;
    /* Which row counts the library takes depends on the mode, and padding costs a copy: so ask. */
    for (int padded = 0; padded < 4 && !route->call; padded++) {
        if (padded < 2 && plan->instruction == QG_INSTRUCTION_INT8 && plan->n % 4)
            continue; /* It would take this, but with a slow kernel. */
        qg_lt_problem problem = unpadded;
        problem.x.rows = qg_round_up(plan->m, padded & 1 ? ALIGNMENT : 1);
        problem.w.rows = qg_round_up(plan->n, padded & 2 ? ALIGNMENT : 1);
        if (qg_plan_uses(plan, QG_SCALES_PER_BLOCK) && (problem.x.rows % 4 || problem.w.rows % 4))
            continue; /* The manual forbids this in the 128-block modes. */
        route->writes_y = !padded && can_write_y(context, job);
        choose_output(job, route->writes_y, &problem);
        QG_TRY(qg_lt_find(context, &problem, &route->call));
        if (!route->call->algorithm_count || (route->call->standing == QG_LT_DIFFERENT && !job->probing))
            route->call = NULL;
    }
    return QG_OK;
}

qg_scale_table qg_library_scale_table(const qg_lt_operand *operand, size_t k)
{
    size_t rows = operand->rows, blocks = qg_divide_up(k, BLOCK),
           run = operand->scaling == QG_LT_BY_16_UE4M3 ? 16 : 32;
    switch (operand->scaling) {
    case QG_LT_UNSCALED:
        return (qg_scale_table){0};
    case QG_LT_BY_TENSOR:
        return (qg_scale_table){QG_SCALES_LAST, 1, 1, 1, 0, QG_BY_ROWS, NULL};
    case QG_LT_BY_ROW:
        return (qg_scale_table){QG_SCALES_LAST, rows, 1, 1, 0, QG_BY_ROWS, NULL};
    case QG_LT_BY_1X128:
        return (qg_scale_table){QG_SCALES_PER_BLOCK, rows, blocks, 1, BLOCK, QG_BY_COLUMNS, NULL};
    case QG_LT_BY_128X128:
        return (qg_scale_table){QG_SCALES_PER_BLOCK,
                                qg_divide_up(rows, BLOCK),
                                qg_round_up(blocks, 4),
                                BLOCK,
                                BLOCK,
                                QG_BY_ROWS,
                                NULL};
    default:
        return (qg_scale_table){QG_SCALES_IN_INSTRUCTION,
                                qg_round_up(rows, BLOCK),
                                qg_round_up(qg_divide_up(k, run), 4),
                                1,
                                run,
                                QG_BY_TILES,
                                NULL};
    }
}

/* One operand on its way to the library. */
typedef struct {
    qg_staged_codes staged;
    qg_scale_table table;
    const void *scales;
} operand_side;

static bool scales_are_the_table(const operand_side *side)
{
    const qg_quantized *operand = side->staged.operand;
    const qg_scale_table *table = &side->table;
    return side->staged.feed->scales == table->use && operand->format.scale_type == QG_SCALE_F32 &&
           operand->global_decode == 1 && is_aligned(operand->scales) && table->order == QG_BY_ROWS &&
           operand->scale_rows == table->rows && operand->scale_columns == table->columns &&
           (table->rows == 1 || operand->block_rows == table->row_step) &&
           (table->columns == 1 || operand->block_columns == table->depth_step);
}

/* Leaves a table of scales that is still to be filled, unless the operand's own serve. */
static qg_status describe_side(qg_context *context, const qg_gpu_job *job, const qg_lt_operand *wanted,
                               size_t k, operand_side *side)
{
    const qg_plan *plan = job->plan;
    qg_staged_codes *staged = &side->staged;
    staged->as_stored = qg_codes_are_native(plan, staged->feed, staged->operand);
    staged->rows = wanted->rows;
    staged->row_bytes = k * element_bits(plan) / 8;
    side->table = qg_library_scale_table(wanted, k);
    if (block_length(job) < BLOCK)
        staged->short_block = side->table.depth_step = block_length(job);
    side->scales = staged->operand->scales;
    if (wanted->scaling == QG_LT_UNSCALED || scales_are_the_table(side))
        return QG_OK;
    size_t entries = side->table.rows * side->table.columns;
    QG_TRY(qg_gpu_scratch(context, entries * sizeof(float), &side->table.entries));
    side->scales = side->table.entries;
    return QG_OK;
}

static qg_status run(qg_context *context, const qg_gpu_job *job, const qg_library_route *route)
{
    const qg_plan *plan = job->plan;
    const qg_lt_problem *problem = &route->call->problem;
    operand_side x = {.staged = {.feed = &plan->x, .operand = job->x}},
                 w = {.staged = {.feed = &plan->w, .operand = job->w}};
    QG_TRY(describe_side(context, job, &problem->x, problem->k, &x));
    QG_TRY(describe_side(context, job, &problem->w, problem->k, &w));
    QG_TRY(qg_provide_codes(context, plan, &x.staged, &w.staged));
    QG_TRY(qg_stage_scales(context, job, &x.table, &w.table));

    qg_lt_data data = {x.staged.codes, w.staged.codes, x.scales, w.scales, 1, job->y->data};
    if (route->writes_y) {
        data.alpha = plan->instruction == QG_INSTRUCTION_16_BIT ? global_scale(job) : 1;
        return qg_lt_run(context, route->call, &data);
    }
    QG_TRY(qg_gpu_scratch(context, problem->x.rows * problem->y_stride * sizeof(float), &data.y));
    QG_TRY(qg_lt_run(context, route->call, &data));
    qg_totals totals = {problem->y_type == CUDA_R_32I ? QG_INTEGER_TOTALS : QG_FLOAT_TOTALS, data.y,
                        problem->y_stride};
    return qg_finish_totals(context, job, &totals);
}

qg_status qg_run_library_route(qg_context *context, const qg_gpu_job *job, const qg_library_route *route)
{
    qg_status status = run(context, job, route);
    qg_gpu_drop_scratch(context);
    return status;
}
