/* What happens to a row after its last tile, as in attn/block.c. A warp takes a row, and a thread 8 channels.
 */
#include "attn/gpu_element.cuh"
#include "attn/gpu_job.h"
#include "attn/softmax.h"

enum { WARPS = 8, CHANNELS = QG_MAX_HEAD_DIM / 32 };

QG_DEVICE void normalize(const qg_attention_job &job, uint32_t kv_head, const float *totals, float sum,
                         float (&y)[CHANNELS])
{
    const qg_gpu_operand &v = job.operands[QG_VALUES];
    uint32_t lane = threadIdx.x % 32;
#pragma unroll
    for (uint32_t c = 0; c < CHANNELS; c++) {
        uint32_t channel = lane * CHANNELS + c;
        float decode = v.plan.share == QG_SHARE_TILE ? 1 : qg_decode_scale(&v, kv_head, channel);
        y[c] = channel < v.width
                   ? qg_normalized(&job.plan.kernel, totals[channel], qg_rcp_approx(sum), decode)
                   : 0;
    }
    if (v.plan.rotated)
        butterflies(y, v.width);
#pragma unroll
    for (uint32_t c = 0; c < CHANNELS; c++) {
        if (v.plan.rotated)
            y[c] *= rotation_weight(v, lane, c);
        if (v.means && lane * CHANNELS + c < v.dim)
            y[c] += qg_mean_of(&v, kv_head, 0)[lane * CHANNELS + c];
    }
}

/* Smoothing K lowers all of a row's scores by this. */
QG_DEVICE double smoothing_shift(const qg_attention_job &job, uint32_t head, uint32_t query)
{
    const qg_gpu_operand &k = job.operands[QG_KEYS];
    if (!k.means)
        return 0;
    const float *mean = qg_mean_of(&k, qg_kv_head_of(&job, head), 0);
    double shift = 0;
    for (uint32_t channel = threadIdx.x % 32; channel < k.dim; channel += 32)
        shift += (double)load_input(job.operands[QG_QUERIES], head, query, channel) * mean[channel];
    for (int lanes = 1; lanes < 32; lanes *= 2)
        shift += from_lane_xor(shift, lanes);
    return shift * job.problem.scale;
}

static __global__ __launch_bounds__(32 * WARPS) void finish_rows(const __grid_constant__ qg_attention_job job,
                                                                 size_t count)
{
    const qg_attention_problem &problem = job.problem;
    const qg_gpu_operand &v = job.operands[QG_VALUES];
    size_t index = (size_t)blockIdx.x * WARPS + threadIdx.x / 32, row = index % problem.rows;
    if (index >= count)
        return;
    uint32_t head = index / problem.rows, kv_head = qg_kv_head_of(&job, head), query = qg_query_at(&job, row);
    qg_row_state state = job.states[index];
    qg_key_range keys = qg_visible_keys(&problem, query);
    bool merges = job.plan.kernel.first_key_apart && keys.begin == 0 && keys.end > 0;
    qg_first_key_merge merge = {1, 0, state.bias, state.sum};
    if (merges)
        merge = qg_merge_first_key(&job.plan.kernel, state.bias, state.sum, state.first_logit);

    if (job.totals) {
        float y[CHANNELS] = {};
        if (state.sum != 0)
            normalize(job, kv_head, job.totals + index * v.pitch, state.sum, y);
#pragma unroll
        for (uint32_t c = 0; c < CHANNELS; c++) {
            uint32_t channel = threadIdx.x % 32 * CHANNELS + c;
            if (merges)
                y[c] = fmaf(y[c], merge.of_rest, load_input(v, kv_head, 0, channel) * merge.of_first);
            if (channel < v.dim)
                store_value(job.output, job.output_type, qg_output_offset(&problem, head, row) + channel,
                            y[c]);
        }
    }
    if (job.lse) {
        double lse = qg_log_sum_exp(merge.bias, merge.sum) + smoothing_shift(job, head, query);
        if (threadIdx.x % 32 == 0)
            store_value(job.lse, job.lse_type, index, lse);
    }
}

qg_status qg_gpu_finish_rows(qg_context *context, const qg_attention_job *job)
{
    size_t count = job->problem.batches * job->problem.heads * job->problem.rows;
    if (job->states)
        finish_rows<<<qg_divide_up(count, WARPS), 32 * WARPS>>>(*job, count);
    return qg_gpu_check(context, cudaGetLastError(), "normalizing attention");
}
