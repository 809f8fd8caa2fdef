/* The Hadamard rotation on a GPU. A thread block works on a tile of whole groups: in shared memory, or for
 * larger groups in scratch memory of its own. */
#include "quant/pieces.cuh"
#include "quant/rotation.h"

constexpr uint32_t SHARE = 8, SHARED_TILE = SHARE * THREADS, BLOCKS_FOR_EACH_MULTIPROCESSOR = 8;

struct rotation_job {
    qg_rotation rotation;
    bool back;
    size_t count;
    const void *input;
    void *output;
    qg_type input_type, output_type;
    unsigned long long *non_finite;
    double *scratch;
};

/* A thread's share of SHARED_TILE values, all requested before any is used. */
template <typename T, typename Widen>
__device__ inline void load_share(const rotation_job &job, size_t first, double (&values)[SHARE], Widen widen)
{
    T stored[SHARE];
#pragma unroll
    for (uint32_t i = 0; i < SHARE; i++)
        stored[i] = first + i * THREADS < job.count ? ((const T *)job.input)[first + i * THREADS] : T(0);
#pragma unroll
    for (uint32_t i = 0; i < SHARE; i++)
        values[i] = widen(stored[i]);
}

__device__ inline void load_share(const rotation_job &job, size_t first, double (&values)[SHARE])
{
    if (job.input_type == QG_F64)
        load_share<double>(job, first, values, [](double value) { return value; });
    else if (job.input_type == QG_F32)
        load_share<float>(job, first, values, [](float value) { return value; });
    else
        load_share<uint16_t>(job, first, values, [&](uint16_t half) {
            return job.input_type == QG_BF16 ? qg_from_bf16(half) : __half2float(__ushort_as_half(half));
        });
}

__device__ inline void store_double(void *data, qg_type type, size_t index, double value)
{
    if (type == QG_F64)
        ((double *)data)[index] = value;
    else if (type == QG_F32)
        ((float *)data)[index] = (float)value;
    else
        ((uint16_t *)data)[index] =
            type == QG_BF16 ? qg_to_bf16(qg_narrow_to_odd(value)) : qg_to_fp16(qg_narrow_to_odd(value));
}

/* Strides within a warp go through shuffles as the tile is read. Returns how many values were not finite. */
__device__ inline unsigned read_tile(const rotation_job &job, size_t first, uint32_t length, double *tile)
{
    unsigned non_finite = 0;
    for (uint32_t start = threadIdx.x; start < length; start += SHARED_TILE) {
        double values[SHARE];
        load_share(job, first + start, values);
#pragma unroll
        for (uint32_t i = 0; i < SHARE && !job.back; i++) {
            non_finite += !qg_is_finite_double(values[i]);
            values[i] = qg_rotation_input(values[i]) * qg_rotation_weight(&job.rotation, start + i * THREADS);
        }
        for (uint32_t stride = 1; stride < WARP && stride < job.rotation.size; stride *= 2) {
            double sign = start & stride ? -1 : 1;
#pragma unroll
            for (uint32_t i = 0; i < SHARE; i++)
                values[i] = fma(values[i], sign, __shfl_xor_sync(WHOLE_WARP, values[i], stride));
        }
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++)
            tile[start + i * THREADS] = values[i];
    }
    return non_finite;
}

__global__ void __launch_bounds__(THREADS) rotate_tiles(const rotation_job job, uint32_t length)
{
    __shared__ double shared[SHARED_TILE];
    double *tile = job.scratch ? job.scratch + (size_t)blockIdx.x * length : shared;
    for (size_t first = (size_t)blockIdx.x * length; first < job.count; first += (size_t)gridDim.x * length) {
        if (unsigned non_finite = read_tile(job, first, length, tile))
            atomicAdd(job.non_finite, (unsigned long long)non_finite);
        for (uint32_t stride = WARP; stride < job.rotation.size; stride *= 2) {
            __syncthreads();
            for (uint32_t pair = threadIdx.x; pair < length / 2; pair += THREADS) {
                double *low = tile + 2 * pair - (pair & (stride - 1)), sum = low[0] + low[stride];
                low[stride] = low[0] - low[stride];
                low[0] = sum;
            }
        }
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < length && first + i < job.count; i += THREADS)
            store_double(job.output, job.output_type, first + i,
                         job.back ? qg_rotated_back(tile[i], qg_rotation_weight(&job.rotation, i))
                                  : qg_rotation_output(tile[i]));
    }
}

static qg_status launch_rotation(qg_context *context, rotation_job job)
{
    uint32_t length = (uint32_t)qg_max_size(job.rotation.size, SHARED_TILE);
    size_t resident = (size_t)qg_gpu_find(context)->multiprocessors * BLOCKS_FOR_EACH_MULTIPROCESSOR;
    size_t blocks = qg_min_size(qg_divide_up(job.count, length), resident);
    if (length > SHARED_TILE)
        QG_TRY(qg_gpu_allocate(context, blocks * length * sizeof(double), (void **)&job.scratch));
    rotate_tiles<<<(unsigned)blocks, THREADS>>>(job, length);
    qg_gpu_release(job.scratch);
    return check_launch(context);
}

qg_status qg_gpu_rotate(qg_context *context, const qg_format *format, const qg_tensor *input,
                        qg_tensor *rotated, size_t *non_finite)
{
    unsigned long long found = 0, *total;
    QG_TRY(qg_gpu_allocate(context, sizeof found, (void **)&total));
    qg_status status = qg_gpu_zero(context, total, sizeof found);
    if (status == QG_OK)
        status = launch_rotation(context, {qg_make_rotation(format), false, qg_count(&input->shape),
                                           input->data, rotated->data, input->type, QG_F32, total, nullptr});
    if (status == QG_OK && non_finite) {
        status = qg_gpu_copy(context, &found, total, sizeof found);
        *non_finite += found;
    }
    qg_gpu_release(total);
    return status;
}

qg_status qg_gpu_dequantize_rotated(qg_context *context, const qg_format *format,
                                    const qg_dequantize_job *job)
{
    size_t count = job->grid.rows * job->grid.columns;
    qg_dequantize_job exact = *job;
    exact.value_type = QG_F64;
    QG_TRY(qg_gpu_allocate(context, count * sizeof(double), &exact.values));
    qg_status status = qg_gpu_dequantize(context, &exact);
    if (status == QG_OK)
        status = launch_rotation(context, {qg_make_rotation(format), true, count, exact.values, job->values,
                                           QG_F64, job->value_type, nullptr, nullptr});
    qg_gpu_release(exact.values);
    return status;
}
