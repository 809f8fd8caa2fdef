/* Any recipe on any chip's adders, on CUDA cores: attn/replay.c, with a block of threads for 8 rows.
 *
 * In a product, a thread takes one key or one channel against all 8 rows, which it reads from shared memory.
 * In the softmax, 16 threads take each row. */
#include "attn/gpu_factors.cuh"
#include "attn/gpu_job.h"
#include "attn/softmax.h"

enum { ROW_THREADS = 16, THREADS = ROWS * ROW_THREADS, PLAIN_RUN = 16 };

struct Model {
    Rounding queries, weights;
    const Factor *keys, *values; /* [head][channel][key] and [head][key][channel] */
    const float *plain_keys;     /* if Q is smoothed: [head][key][pitch], smoothed only */
};

/* A thread takes a run along the product's depth: K's channels, or V's keys. */
static __global__ void make_factors(const __grid_constant__ qg_gpu_operand operand, Rounding rounding,
                                    size_t count, Factor *factors)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count)
        return;
    bool is_k = operand.role == QG_KEYS;
    size_t depth = is_k ? operand.width : operand.rows, columns = is_k ? operand.rows : operand.width;
    size_t runs = qg_divide_up(depth, rounding.run), column = index % columns, head = index / columns / runs;
    size_t first = index / columns % runs * rounding.run;
    const float *values = (const float *)operand.codes + head * operand.rows * operand.pitch +
                          (is_k ? column * operand.pitch + first : first * operand.pitch + column);
    round_run(
        rounding, values, is_k ? 1 : operand.pitch, qg_min_size(rounding.run, depth - first),
        [&](uint32_t i, Factor factor) { factors[(head * depth + first + i) * columns + column] = factor; });
}

/* A block's rows. `scores` is [key][row], and `totals` [row][channel]. */
struct Block {
    const qg_attention_job &job;
    const Model &model;
    RowFactors *queries, *weights;
    float *scores, *totals, *rescales, *tile_weights;
    uint32_t head, kv_head, first_row;
    /* The thread's row in the softmax. Its first threads each keep one partial sum. */
    uint32_t row, lane, query;
    float q_decode, maximum, partial_sum, first_logit;

    __device__ qg_score_scale scale_of(uint32_t key, bool decodes_first) const
    {
        return {q_decode * qg_decode_scale(&job.operands[QG_KEYS], kv_head, key),
                qg_softmax_factor(&job.plan), decodes_first};
    }

    __device__ float score_factor() const
    {
        return qg_softmax_factor(&job.plan) * scale_of(0, false).decode;
    }

    __device__ void round_row(const Rounding &rounding, const float *values, uint32_t stride, uint32_t depth,
                              RowFactors *to) const
    {
        for (uint32_t first = lane * rounding.run; first < depth; first += ROW_THREADS * rounding.run)
            round_run(rounding, values + first * stride, stride, min(rounding.run, depth - first),
                      [&](uint32_t i, Factor factor) {
                          to[first + i].values[row] = factor.value;
                          to[first + i].exponents[row] = factor.exponent;
                      });
    }

    __device__ void add_mean_scores(uint32_t key, float *of_rows) const
    {
        const qg_gpu_operand &q = job.operands[QG_QUERIES], &k = job.operands[QG_KEYS];
        const float *plain = model.plain_keys + ((size_t)kv_head * k.rows + key) * k.pitch, *mean = nullptr;
        float mean_score = 0, fold = job.plan.log2_scale / qg_softmax_factor(&job.plan);
#pragma unroll 1
        for (uint32_t i = 0; i < ROWS; i++) {
            uint32_t token = qg_query_at(&job, first_row + i);
            if (mean != qg_mean_of(&q, head, token)) {
                mean = qg_mean_of(&q, head, token);
                mean_score = qg_mean_score(&job.plan.kernel, mean, plain, k.dim);
            }
            of_rows[i] =
                qg_add_mean_score(of_rows[i], mean_score,
                                  qg_decode_scale(&q, head, token) * qg_decode_scale(&k, kv_head, key), fold);
        }
    }

    __device__ void find_scores(uint32_t first_key, uint32_t keys) const
    {
        const qg_gpu_operand &k = job.operands[QG_KEYS];
        for (uint32_t key = threadIdx.x; key < keys; key += THREADS) {
            float c[ROWS] = {};
            multiply(job.plan.scores.adder, queries,
                     model.keys + (size_t)kv_head * k.width * k.rows + first_key + key, k.rows, k.width, c);
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                scores[key * ROWS + i] =
                    qg_stored_score(job.plan.kernel.score_type, c[i], (float)job.problem.scale);
            if (model.plain_keys)
                add_mean_scores(first_key + key, scores + key * ROWS);
        }
    }

    __device__ qg_tile_step exponentiate(uint32_t first_key, uint32_t keys)
    {
        const qg_kernel_plan *kernel = &job.plan.kernel;
        qg_key_range visible = qg_visible_keys(&job.problem, query);
        auto sees = [&](uint32_t key) {
            return first_key + key >= qg_max_size(visible.begin, kernel->first_key_apart) &&
                   first_key + key < visible.end;
        };
        bool decodes_first =
            kernel->scales_last_tile && qg_is_last_tile(&job.problem, kernel, query, first_key);
        bool cubic = qg_takes_cubic(&job.problem, kernel, query, first_key);
        if (first_key == 0 && lane == 0)
            first_logit = qg_logit(scores[row], scale_of(0, false), -kernel->offset);
        float top = -INFINITY;
        for (uint32_t key = lane; key < keys; key += ROW_THREADS)
            if (sees(key))
                top = fmaxf(top, qg_comparable(kernel->max_domain, kernel->offset, scores[key * ROWS + row],
                                               scale_of(first_key + key, decodes_first)));
        for (int lanes = 1; lanes < ROW_THREADS; lanes *= 2)
            top = fmaxf(top, from_lane_xor(top, lanes));
        qg_tile_step next = qg_begin_tile(kernel, maximum, top, score_factor());
        maximum = next.maximum;
        for (uint32_t key = lane; key < keys; key += ROW_THREADS) {
            float &score = scores[key * ROWS + row];
            qg_score_scale scale = scale_of(first_key + key, decodes_first);
            float logit = qg_logit(score, scale, -next.bias);
            score = !sees(key)                                    ? 0
                    : kernel->linear_exp2                         ? qg_linear_weight(score, scale, next.bias)
                    : cubic && qg_is_cubic_column(&job.plan, key) ? qg_ex2_cubic(logit)
                                                                  : qg_ex2_approx(logit);
        }
        return next;
    }

    /* The first addition is an fma that rescales the sum. */
    __device__ float add_weights(float sum, float rescale, uint32_t first, uint32_t end) const
    {
        for (uint32_t key = first; key < end; key++) {
            if (qg_partial_of(job.plan.kernel.sum_order, key) == lane) {
                sum = fmaf(sum, rescale,
                           job.plan.kernel.sums_rounded ? (float)weights[key].values[row]
                                                        : scores[key * ROWS + row]);
                rescale = 1;
            }
        }
        return sum * rescale;
    }

    __device__ void sum_weights(uint32_t keys, qg_tile_step next)
    {
        const qg_kernel_plan &kernel = job.plan.kernel;
        uint32_t span = kernel.tile_relative ? keys : kernel.sum_order == QG_SUM_QUADS ? 16 : 0;
        bool fused = qg_fuses_sum_rescale(&kernel);
        if (!fused)
            partial_sum *= next.rescale;
        if (!span)
            partial_sum = add_weights(partial_sum, fused ? next.rescale : 1, 0, keys);
        for (uint32_t first = 0; span && first < keys; first += span)
            partial_sum =
                qg_add_tile(partial_sum, 1, add_weights(0, 1, first, min(first + span, keys)), next.weight);
    }

    __device__ void weigh(uint32_t first_key, uint32_t keys)
    {
        qg_tile_step next = exponentiate(first_key, keys);
        __syncwarp();
        round_row(model.weights, scores + row, ROWS, keys, weights);
        __syncwarp();
        if (job.plan.kernel.sum_order != QG_SUM_PRODUCT)
            sum_weights(keys, next);
        if (lane == 0)
            rescales[row] = next.rescale, tile_weights[row] = next.weight;
    }

    __device__ void sum_by_product(uint32_t keys)
    {
        static const __device__ Factor one = {1, 0};
        float c[ROWS] = {};
        multiply(job.plan.values.adder, weights, &one, 0, keys, c);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (i == row && lane == 0)
                partial_sum = qg_add_tile(partial_sum, rescales[i], c[i], tile_weights[i]);
    }

    __device__ void add_values(uint32_t first_key, uint32_t keys) const
    {
        const qg_gpu_operand &v = job.operands[QG_VALUES];
        bool chained = job.plan.kernel.accumulation == QG_PV_CHAINED;
        float decode = v.plan.share == QG_SHARE_TILE ? qg_decode_scale(&v, kv_head, first_key) : 1;
        for (uint32_t channel = threadIdx.x; channel < v.width; channel += THREADS) {
            float c[ROWS], *total = totals + channel;
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                c[i] = chained ? total[i * v.pitch] * rescales[i] : 0;
            multiply(job.plan.values.adder, weights,
                     model.values + ((size_t)kv_head * v.rows + first_key) * v.width + channel, v.width, keys,
                     c);
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                total[i * v.pitch] =
                    chained ? c[i]
                            : qg_add_tile(total[i * v.pitch], rescales[i], c[i], tile_weights[i] * decode);
        }
    }

    __device__ void start()
    {
        const qg_gpu_operand &q = job.operands[QG_QUERIES];
        row = threadIdx.x / ROW_THREADS, lane = threadIdx.x % ROW_THREADS;
        query = qg_query_at(&job, first_row + row);
        q_decode = qg_decode_scale(&q, head, query);
        maximum = -INFINITY;
        round_row(model.queries,
                  (const float *)q.codes +
                      ((size_t)head * q.rows + min(first_row + row, q.rows - 1)) * q.pitch,
                  1, q.width, queries);
        for (uint32_t i = threadIdx.x; i < ROWS * job.operands[QG_VALUES].pitch; i += THREADS)
            totals[i] = 0;
    }

    __device__ void finish() const
    {
        float partials[QG_PARTIAL_SUMS];
#pragma unroll
        for (int i = 0; i < QG_PARTIAL_SUMS; i++)
            partials[i] = __shfl_sync(~0u, partial_sum, i, ROW_THREADS);
        if (first_row + row >= job.problem.rows)
            return;
        size_t index = head * job.problem.rows + first_row + row, pitch = job.operands[QG_VALUES].pitch;
        if (lane == 0)
            job.states[index] = {qg_bias_of(&job.plan.kernel, maximum, score_factor()),
                                 qg_merge_sums(job.plan.kernel.sum_order, partials), first_logit};
        for (uint32_t channel = lane; channel < pitch; channel += ROW_THREADS)
            job.totals[index * pitch + channel] = totals[row * pitch + channel];
    }
};

static __global__ __launch_bounds__(THREADS, 4) void replay(const __grid_constant__ qg_attention_job job,
                                                            const __grid_constant__ Model model,
                                                            uint32_t blocks_of_head)
{
    extern __shared__ RowFactors factors[];
    __shared__ float rescales[ROWS], tile_weights[ROWS];
    const qg_attention_problem &problem = job.problem;
    uint32_t tile = job.plan.kernel.tile_keys, pitch = job.operands[QG_VALUES].pitch,
             head = blockIdx.x / blocks_of_head;
    float *scores = (float *)(factors + pitch + tile);
    Block block = {job,
                   model,
                   factors,
                   factors + pitch,
                   scores,
                   scores + tile * ROWS,
                   rescales,
                   tile_weights,
                   head,
                   qg_kv_head_of(&job, head),
                   blockIdx.x % blocks_of_head * ROWS};
    block.start();
    __syncthreads();
    uint32_t begin = qg_visible_keys(&problem, qg_query_at(&job, block.first_row)).begin / tile;
    uint32_t end =
        qg_divide_up(qg_visible_keys(&problem, qg_query_at(&job, block.first_row + ROWS - 1)).end, tile);
    for (uint32_t i = begin; i < end; i++) {
        uint32_t first_key = (job.plan.kernel.first_to_last ? i : end - 1 - (i - begin)) * tile;
        uint32_t keys = min(tile, (uint32_t)problem.keys - first_key);
        block.find_scores(first_key, keys);
        __syncthreads();
        block.weigh(first_key, keys);
        __syncthreads();
        block.add_values(first_key, keys);
        if (job.plan.kernel.sum_order == QG_SUM_PRODUCT)
            block.sum_by_product(keys);
    }
    __syncthreads();
    block.finish();
}

static Rounding rounding_of(qg_held held, qg_encode_rule rule, const qg_product_plan &product,
                            int32_t min_exponent)
{
    uint32_t block = qg_format_of(held).block;
    return {held,
            rule,
            qg_codec_of(held),
            block,
            block ? block : PLAIN_RUN,
            false,
            block && !product.expanded,
            product.adder.kind == QG_ADDER_GROUPED,
            min_exponent};
}

static qg_status make_factors_of(qg_context *context, const qg_gpu_operand &operand,
                                 const qg_product_plan &product, const Factor **factors)
{
    bool is_k = operand.role == QG_KEYS;
    Rounding rounding = rounding_of(operand.plan.held, is_k ? operand.plan.rule : QG_RULE_DIVIDE, product,
                                    product.right_min_exponent);
    rounding.bias = operand.code_bias;
    size_t heads = (size_t)operand.batches * operand.heads;
    size_t runs = heads * (is_k ? qg_divide_up(operand.width, rounding.run) * operand.rows
                                : qg_divide_up(operand.rows, rounding.run) * operand.width);
    QG_TRY(qg_gpu_scratch(context, heads * operand.rows * operand.width * sizeof(Factor), (void **)factors));
    make_factors<<<qg_divide_up(runs, THREADS), THREADS>>>(operand, rounding, runs, (Factor *)*factors);
    return QG_OK;
}

static qg_status make_plain_keys(qg_context *context, qg_gpu_operand k, const float **plain_keys)
{
    k.plan.rotated = false;
    k.scales = nullptr;
    QG_TRY(qg_gpu_scratch(context, (size_t)k.batches * k.heads * k.rows * k.pitch * sizeof(float), &k.codes));
    *plain_keys = (const float *)k.codes;
    return qg_gpu_operand_encode(context, &k);
}

qg_status qg_gpu_model_attention(qg_context *context, const qg_attention_job *job)
{
    const qg_attention_plan &plan = job->plan;
    const qg_gpu_operand &q = job->operands[QG_QUERIES];
    Model model = {rounding_of(q.plan.held, q.plan.rule, plan.scores, plan.scores.left_min_exponent),
                   rounding_of(plan.kernel.p, QG_RULE_DIVIDE, plan.values, plan.values.left_min_exponent)};
    model.weights.is_weights = true;
    QG_TRY(make_factors_of(context, job->operands[QG_KEYS], plan.scores, &model.keys));
    QG_TRY(make_factors_of(context, job->operands[QG_VALUES], plan.values, &model.values));
    if (q.means)
        QG_TRY(make_plain_keys(context, job->operands[QG_KEYS], &model.plain_keys));

    size_t bytes = (q.pitch + plan.kernel.tile_keys) * (sizeof(RowFactors) + ROWS * sizeof(float));
    QG_TRY(qg_gpu_check(context,
                        cudaFuncSetAttribute(replay, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
                        "making room for so wide a tile"));
    uint32_t blocks_of_head = qg_divide_up(q.rows, ROWS);
    replay<<<q.batches * q.heads * blocks_of_head, THREADS, bytes>>>(*job, model, blocks_of_head);
    return qg_gpu_check(context, cudaGetLastError(), "replaying attention");
}
