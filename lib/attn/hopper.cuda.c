#include "attn/hopper.h"

#include <cuda_runtime_api.h>

enum { HOPPER = 90, SWIZZLE_BYTES = 128, MANY_TASKS = 64, LAST_WAVES = 3 };
/* Of K and V, which must stay in the L2 cache as Q and the output pass through it. */
enum { SECTION_BYTES = 16 << 20 };

static bool is_shared_by_head(const qg_operand_plan *operand)
{
    return operand->share == QG_SHARE_NONE || operand->share == QG_SHARE_HEAD;
}

static bool has_style(const qg_kernel_plan *plan, qg_hopper_style style)
{
    bool own_int8 = style == QG_STYLE_OWN_INT8, own_e4m3 = style == QG_STYLE_OWN_E4M3,
         own = own_int8 || own_e4m3;
    bool sage2 = style == QG_STYLE_SAGE2;
    /* Beyond these, a tile's weight or P's code would overflow. */
    if (own_int8 && (plan->offset != QG_LOG2_255 || plan->threshold > 8 || !plan->v.rotated))
        return false;
    if (own_e4m3 && plan->offset > QG_LOG2_448)
        return false;
    return plan->sum_order == qg_sum_order_of(style) &&
           (style == QG_STYLE_FA4 || plan->cubic == QG_CUBIC_NEVER) && plan->scales_last_tile == sage2 &&
           plan->tile_relative == own && plan->sums_rounded == own && plan->linear_exp2 == own_e4m3 &&
           plan->first_key_apart == own_int8 && (plan->value_bias != 0) == own_int8 &&
           (own_int8 || sage2 ? plan->v.share == QG_SHARE_CHANNEL : is_shared_by_head(&plan->v));
}

/* What the instruction takes an operand as. */
static qg_held carrier_of(const qg_product_plan *product, qg_held held, qg_held other)
{
    if (product->expanded)
        return held == QG_HELD_FP16 || other == QG_HELD_FP16 ? QG_HELD_FP16 : QG_HELD_BF16;
    return held == QG_HELD_INT4 ? QG_HELD_INT8 : held;
}

static bool can_run(const qg_hopper_kernel *kernel, const qg_attention_plan *plan)
{
    const qg_kernel_plan *recipe = &plan->kernel;
    qg_held q = recipe->q.held, k = recipe->k.held;
    bool integers = kernel->qk == QG_HELD_INT8;
    return has_style(recipe, kernel->style) && recipe->tile_keys <= kernel->keys &&
           carrier_of(&plan->scores, q, k) == kernel->qk && carrier_of(&plan->scores, k, q) == kernel->qk &&
           recipe->p == kernel->p && !qg_format_of(recipe->v.held).block &&
           carrier_of(&plan->values, recipe->v.held, recipe->p) ==
               (kernel->p == QG_HELD_UINT8 ? QG_HELD_INT8 : kernel->p) &&
           recipe->accumulation == (kernel->promoted ? QG_PV_PROMOTED : QG_PV_CHAINED) &&
           recipe->max_domain == (integers || recipe->tile_relative ? QG_MAX_OF_LOGITS : QG_MAX_OF_SCORES) &&
           (integers ? recipe->k.share != QG_SHARE_TOKEN : is_shared_by_head(&recipe->k)) &&
           recipe->q.smoothing == QG_SMOOTH_NONE && recipe->score_type == QG_F32;
}

const qg_hopper_kernel *qg_hopper_kernel_at(size_t index)
{
    const qg_hopper_kernel *(*const lists[])(size_t) = {qg_hopper_16_bit_kernel, qg_hopper_fp8_kernel,
                                                        qg_hopper_fa4_kernel, qg_hopper_int8_kernel};
    for (size_t list = 0; list < QG_LENGTH(lists); list++)
        for (size_t i = 0; lists[list](i); i++)
            if (index-- == 0)
                return lists[list](i);
    return NULL;
}

const qg_hopper_kernel *qg_hopper_find_kernel(const qg_gpu_info *gpu, const qg_attention_problem *problem,
                                              const qg_attention_plan *plan)
{
    /* Keys on the chip design another adder. Kernels count tokens in an int, two tiles past the last. */
    if (gpu->compute_capability != HOPPER || strcmp(plan->provenance.chip, "h100") != 0 ||
        problem->keys > INT32_MAX - 2 * QG_SPARE_KEYS || problem->queries > INT32_MAX - 2 * QG_SPARE_KEYS)
        return NULL;
    const qg_hopper_kernel *best = NULL, *kernel;
    for (size_t i = 0; (kernel = qg_hopper_kernel_at(i)); i++)
        if (kernel->dim == qg_padded_dim(problem->dim) && can_run(kernel, plan) &&
            (!best || kernel->keys < best->keys))
            best = kernel;
    return best;
}

bool qg_hopper_writes_output(const qg_attention_job *job)
{
    const qg_gpu_operand *v = &job->operands[QG_VALUES];
    bool restores_v = v->restoring ? v->width == v->pitch : !v->plan.rotated;
    return qg_type_size(job->output_type) == 2 && (uintptr_t)job->output % 16 == 0 && v->dim % 8 == 0 &&
           restores_v && !v->means;
}

static qg_status map_operand(qg_context *context, const qg_gpu_operand *operand, size_t box_rows,
                             qg_tensor_map *map)
{
    size_t size = qg_stored_bytes(operand->stored), row = operand->pitch * size, head = operand->rows * row;
    qg_tiled_array array = {operand->codes,
                            {row, operand->rows, operand->heads, operand->batches},
                            {row, head, head * operand->heads},
                            qg_min_size(row, SWIZZLE_BYTES),
                            box_rows};
    if (!operand->codes) {
        array.data = operand->source;
        array.sizes[0] = operand->dim * size;
        array.strides[0] = operand->strides.token * size;
        array.strides[1] = operand->strides.head * size;
        array.strides[2] = operand->strides.batch * size;
    }
    return qg_encode_tensor_map(context, &array, map);
}

static qg_status map_output(qg_context *context, const qg_attention_job *job, qg_tensor_map *map)
{
    const qg_attention_problem *problem = &job->problem;
    size_t size = qg_type_size(job->output_type);
    qg_tiled_array array = {job->output,
                            {problem->dim * size, problem->rows, problem->heads, problem->batches},
                            {problem->out.token * size, problem->out.head * size, problem->out.batch * size},
                            SWIZZLE_BYTES,
                            QG_WARP_ROWS};
    return qg_encode_tensor_map(context, &array, map);
}

/* Equal tasks go head by head, which keeps K and V in the cache. Unequal ones must also end on enough short
 * ones to keep every multiprocessor busy until the last long one is done. */
static void choose_sections(const qg_gpu_info *gpu, qg_hopper_launch *launch)
{
    const qg_attention_problem *problem = &launch->job.problem;
    const qg_gpu_operand *k = &launch->job.operands[QG_KEYS], *v = &launch->job.operands[QG_VALUES];
    size_t bytes = problem->keys * k->pitch * (qg_stored_bytes(k->stored) + qg_stored_bytes(v->stored));
    size_t heads = problem->batches * problem->heads, kv_heads = 1, last_heads = 1;
    if (problem->mask != QG_MASK_NONE) {
        kv_heads = qg_max_size(SECTION_BYTES / bytes, 1);
        last_heads = qg_min_size(
            qg_divide_up((size_t)LAST_WAVES * gpu->multiprocessors, launch->tasks_of_head), heads);
    }
    launch->section_heads = (uint32_t)qg_min_size(kv_heads * (problem->heads / problem->kv_heads), heads);
    launch->last_section = (uint32_t)(heads - last_heads) / launch->section_heads;
}

/* A pair halves the reads of K and V from the cache, which saves power. Its two tasks must have the same
 * tiles, and an odd number of tasks to a head costs one more. */
static uint32_t choose_cluster(const qg_hopper_kernel *kernel, qg_mask_kind mask, size_t tasks_of_head)
{
    return kernel->pairs && mask == QG_MASK_NONE && (tasks_of_head % 2 == 0 || tasks_of_head > MANY_TASKS)
               ? 2
               : 1;
}

qg_status qg_hopper_prepare(qg_context *context, const qg_hopper_kernel *kernel, const qg_attention_job *job,
                            qg_hopper_launch *launch)
{
    const qg_attention_problem *problem = &job->problem;
    size_t tasks_of_head = qg_divide_up(problem->rows, kernel->rows);
    uint32_t cluster = choose_cluster(kernel, problem->mask, tasks_of_head);
    tasks_of_head = qg_round_up(tasks_of_head, cluster);
    *launch = (qg_hopper_launch){.job = *job,
                                 .tasks = (uint32_t)(problem->batches * problem->heads * tasks_of_head),
                                 .tasks_of_head = (uint32_t)tasks_of_head,

                                 .cluster = cluster};
    choose_sections(qg_gpu_find(context), launch);
    if (!job->totals)
        QG_TRY(map_output(context, job, &launch->output_map));
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++)
        if (!qg_is_in_key_blocks(&job->operands[role]))
            QG_TRY(map_operand(context, &job->operands[role],
                               role == QG_QUERIES ? kernel->rows : kernel->keys / cluster,
                               &launch->maps[role]));
    cudaError_t error = cudaFuncSetAttribute(kernel->function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             (int)kernel->shared_bytes);
    QG_TRY(qg_gpu_check(context, (int)error, "loading a kernel"));

    if (cluster > 1)
        return QG_OK;
    QG_TRY(qg_gpu_scratch(context, sizeof *launch->tasks_taken, (void **)&launch->tasks_taken));
    return qg_gpu_zero(context, launch->tasks_taken, sizeof *launch->tasks_taken);
}

qg_status qg_hopper_start(qg_context *context, const qg_hopper_kernel *kernel, qg_hopper_launch *launch)
{
    size_t clusters = (size_t)qg_gpu_find(context)->multiprocessors / launch->cluster;
    size_t blocks = qg_min_size(launch->tasks, clusters * launch->cluster);
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension,
                                   .val.clusterDim = {launch->cluster, 1, 1}};
    cudaLaunchConfig_t config = {.gridDim = {(unsigned)blocks, 1, 1},
                                 .blockDim = {kernel->threads, 1, 1},
                                 .dynamicSmemBytes = kernel->shared_bytes,
                                 .attrs = &cluster,
                                 .numAttrs = launch->cluster > 1};
    return qg_gpu_check(context, (int)cudaLaunchKernelExC(&config, kernel->function, (void *[]){launch}),
                        "starting attention");
}
