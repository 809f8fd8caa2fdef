/* Attention in float64: an online softmax, with both products on the float64 tensor cores. A warp takes 8
 * rows; thread t holds row t / 4, and columns 2 (t % 4) and the next of each 8. */
#include "attn/gpu_element.cuh"
#include "attn/gpu_job.h"

enum { WARPS = 8, THREADS = 32 * WARPS, BLOCK_ROWS = 8 * WARPS, TILE_KEYS = 32 };

struct Array {
    void *data;
    qg_type type;
};

struct Reference {
    qg_attention_problem problem;
    Array q, k, v, output, lse;
    uint32_t blocks_of_head;
};

/* c (8 x 8) += a (8 x 4) b (4 x 8). Thread t gives a[t / 4][t % 4] and b[t % 4][t / 4]. */
QG_DEVICE void multiply_add(double (&c)[2], double a, double b)
{
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[0]), "+d"(c[1])
        : "d"(a), "d"(b));
}

/* A row past the last stands for the last. */
QG_DEVICE size_t query_at(const qg_attention_problem &problem, size_t row)
{
    return qg_query_of_row(problem.queries, problem.rows, qg_min_size(row, problem.rows - 1));
}

template <class Element, int dim, int pitch>
QG_DEVICE void load_tile_of(const qg_attention_problem &problem, const Element *source, uint32_t keys,
                            uint32_t channels, double *tile)
{
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < TILE_KEYS * dim; i += THREADS) {
        uint32_t key = i / dim, channel = i % dim;
        Element element =
            key < keys && channel < channels ? source[key * problem.kv.token + channel] : Element(0.0f);
        if constexpr (sizeof(Element) == 2)
            tile[key * pitch + channel] = (float)element;
        else
            tile[key * pitch + channel] = element;
    }
}

/* The pitches that the callers choose keep their reads free of bank conflicts. */
template <int dim, int pitch>
QG_DEVICE void load_tile(const qg_attention_problem &problem, Array from, size_t offset, uint32_t keys,
                         uint32_t channels, double *tile)
{
    __syncthreads();
    if (from.type == QG_BF16)
        load_tile_of<__nv_bfloat16, dim, pitch>(problem, (const __nv_bfloat16 *)from.data + offset, keys,
                                                channels, tile);
    else if (from.type == QG_FP16)
        load_tile_of<__half, dim, pitch>(problem, (const __half *)from.data + offset, keys, channels, tile);
    else if (from.type == QG_F32)
        load_tile_of<float, dim, pitch>(problem, (const float *)from.data + offset, keys, channels, tile);
    else
        load_tile_of<double, dim, pitch>(problem, (const double *)from.data + offset, keys, channels, tile);
    __syncthreads();
}

/* A block makes at most 128 channels of the output, since more would not fit the registers. */
template <int dim> constexpr int width_of_block = dim < 128 ? dim : 128;

template <int dim, int width = width_of_block<dim>> struct Row {
    double query[dim / 4], totals[width / 8][2], scores[TILE_KEYS / 8][2];
    double top, sum; /* the sum is of this thread's columns */

    __device__ __forceinline__ void find_scores(const double *keys)
    {
#pragma unroll
        for (int n = 0; n < TILE_KEYS / 8; n++)
            scores[n][0] = scores[n][1] = 0;
#pragma unroll
        for (int k = 0; k < dim / 4; k++)
#pragma unroll
            for (int n = 0; n < TILE_KEYS / 8; n++)
                multiply_add(scores[n], query[k],
                             keys[(8 * n + threadIdx.x % 32 / 4) * (dim + 4) + 4 * k + threadIdx.x % 4]);
    }

    __device__ __forceinline__ void weigh(double scale, size_t first_key, qg_key_range visible)
    {
        double before = top;
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; i++) {
            size_t key = first_key + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
            double &score = scores[i / 2][i % 2];
            score = key >= visible.begin && key < visible.end ? score * scale : -INFINITY;
            top = fmax(top, score);
        }
        top = fmax(top, from_lane_xor(top, 1));
        top = fmax(top, from_lane_xor(top, 2));
        if (top != before) {
            double rescale = exp(before - top);
            sum *= rescale;
#pragma unroll
            for (int i = 0; i < width / 4; i++)
                totals[i / 2][i % 2] *= rescale;
        }
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; i++)
            sum += scores[i / 2][i % 2] = exp(scores[i / 2][i % 2] - top);
    }

    /* Each step takes the four keys whose weights the row's four threads already hold. */
    __device__ __forceinline__ void add_values(const double *values)
    {
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; i++)
#pragma unroll
            for (int n = 0; n < width / 8; n++)
                multiply_add(totals[n], scores[i / 2][i % 2],
                             values[(i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2) * (width + 2) + 8 * n +
                                    threadIdx.x % 32 / 4]);
    }
};

template <int dim>
static __global__ __launch_bounds__(THREADS) void attend_exactly(const __grid_constant__ Reference job)
{
    extern __shared__ double tile[];
    const qg_attention_problem &problem = job.problem;
    uint32_t head = blockIdx.x / job.blocks_of_head, batch = head / problem.heads,
             kv_head = head % problem.heads / (problem.heads / problem.kv_heads);
    size_t first_row = (size_t)(blockIdx.x % job.blocks_of_head) * BLOCK_ROWS,
           index = first_row + threadIdx.x / 4;
    uint32_t query = query_at(problem, index), column = threadIdx.x % 4;
    constexpr int width = width_of_block<dim>;
    uint32_t first_channel = blockIdx.y * width;
    Row<dim> row = {};
    row.top = -DBL_MAX; /* finite, so that a hidden key's weight is e^-Inf and never NaN */
    size_t offset = qg_token_offset(problem.q, batch, head % problem.heads, query);
#pragma unroll
    for (int k = 0; k < dim / 4; k++)
        row.query[k] =
            4 * k + column < problem.dim ? load_value(job.q.data, job.q.type, offset + 4 * k + column) : 0;

    /* Tiles are aligned to key 0, so that a row's bits do not depend on which others are computed. */
    size_t begin = qg_visible_keys(&problem, query_at(problem, first_row)).begin / TILE_KEYS * TILE_KEYS;
    size_t end = qg_visible_keys(&problem, query_at(problem, first_row + BLOCK_ROWS - 1)).end;
    for (size_t first_key = begin; first_key < end; first_key += TILE_KEYS) {
        offset = qg_token_offset(problem.kv, batch, kv_head, first_key);
        load_tile<dim, dim + 4>(problem, job.k, offset, end - first_key, problem.dim, tile);
        row.find_scores(tile);
        row.weigh(problem.scale, first_key, qg_visible_keys(&problem, query));
        load_tile<width, width + 2>(problem, job.v, offset + first_channel, end - first_key,
                                    problem.dim - first_channel, tile);
        row.add_values(tile);
    }

    row.sum += from_lane_xor(row.sum, 1);
    row.sum += from_lane_xor(row.sum, 2);
    if (index >= problem.rows)
        return;
    double reciprocal = row.sum != 0 ? 1 / row.sum : 0;
    offset = qg_output_offset(&problem, head, index);
#pragma unroll
    for (int i = 0; i < width / 4; i++)
        if (uint32_t channel = first_channel + i / 2 * 8 + 2 * column + i % 2; channel < problem.dim)
            store_value(job.output.data, job.output.type, offset + channel,
                        row.totals[i / 2][i % 2] * reciprocal);
    if (job.lse.data && first_channel + column == 0)
        store_value(job.lse.data, job.lse.type, head * problem.rows + index, row.top + log(row.sum));
}

static Array array_of(const qg_tensor *tensor)
{
    return tensor ? Array{tensor->data, tensor->type} : Array{};
}

qg_status qg_gpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                     const qg_attention_tensors *tensors)
{
    Reference job = {*problem,
                     array_of(tensors->q),
                     array_of(tensors->k),
                     array_of(tensors->v),
                     array_of(tensors->output),
                     array_of(tensors->lse),
                     (uint32_t)qg_divide_up(problem->rows, BLOCK_ROWS)};
    uint32_t dim = qg_padded_dim(problem->dim);
    auto kernel = dim == 64 ? attend_exactly<64> : dim == 128 ? attend_exactly<128> : attend_exactly<256>;
    size_t bytes = TILE_KEYS * (dim + 4) * sizeof(double);
    QG_TRY(qg_gpu_check(context,
                        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
                        "loading a kernel"));
    dim3 grid(problem->batches * problem->heads * job.blocks_of_head,
              qg_divide_up(dim, width_of_block<QG_MAX_HEAD_DIM>));
    kernel<<<grid, THREADS, bytes>>>(job);
    return qg_gpu_check(context, cudaGetLastError(), "computing attention in float64");
}
