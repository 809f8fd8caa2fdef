/* The quantizer on a GPU. A block of one row that fits a warp is measured and quantized in one kernel. Other
 * blocks are measured first, into an array of their largest magnitudes. */
#include "quant/pieces.cuh"

/* In that array, the sign bit marks a block for which 4over6 chose four. */
constexpr int32_t CHOSE_FOUR = INT32_MIN;

/* Warps add their counts to one of several slots, so that they do not all queue for one address. */
constexpr int COUNT_SLOTS = 128;
struct alignas(32) count_slot {
    unsigned long long saturated, flushed, non_finite;
};

template <int N>
__device__ inline void load_inputs(const qg_quantize_job &job, size_t index, int count, float (&inputs)[N])
{
    if (job.input_type == QG_F32) {
        auto floats = load_packet<float, N>(job.input, index, count);
#pragma unroll
        for (int i = 0; i < N; i++)
            inputs[i] = floats.items[i];
    } else if (job.input_type == QG_F64) {
#pragma unroll
        for (int i = 0; i < N; i++)
            inputs[i] =
                i < count ? qg_narrow_input(&job.quantizer, ((const double *)job.input)[index + i]) : 0;
    } else {
        auto halves = load_packet<uint16_t, N>(job.input, index, count);
        if (job.input_type == QG_BF16) {
#pragma unroll
            for (int i = 0; i < N; i++)
                inputs[i] = qg_from_bf16(halves.items[i]);
        } else {
#pragma unroll
            for (int i = 0; i < N; i++) /* The instruction drops a NaN's sign. */
                inputs[i] =
                    copysignf(__half2float(__ushort_as_half(halves.items[i])), qg_from_bf16(halves.items[i]));
        }
    }
}

/* fmaxf passes over NaN, so only an Inf needs the longer way. */
template <int N> __device__ inline int32_t finite_amax(const float (&inputs)[N])
{
    float quick = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        quick = fmaxf(quick, fabsf(inputs[i]));
    if (qg_bits(quick) < QG_INFINITY_BITS)
        return qg_bits(quick);
    int32_t top = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        top = qg_max(top, qg_finite_magnitude_bits(inputs[i]));
    return top;
}

/* Runs from the end, so that the next kernel finds the start in the L2 cache. */
__global__ void __launch_bounds__(THREADS)
    measure_tensor(const __grid_constant__ qg_quantize_job job, size_t count, int32_t *amax)
{
    int32_t top = 0;
    size_t pieces = qg_divide_up(count, WIDE);
    for (size_t step = thread_index(); step < pieces; step += (size_t)gridDim.x * THREADS) {
        size_t index = (pieces - 1 - step) * WIDE;
        float inputs[WIDE];
        load_inputs(job, index, (int)qg_min_size(WIDE, count - index), inputs);
        top = qg_max(top, finite_amax(inputs));
    }
    top = __reduce_max_sync(WHOLE_WARP, top);
    if (threadIdx.x % WARP == 0 && top > __ldcg(amax))
        atomicMax(amax, top);
}

template <int WIDTH>
__global__ void __launch_bounds__(THREADS)
    measure_blocks(const __grid_constant__ qg_quantize_job job, size_t pieces_per_row, int32_t *amax)
{
    piece part = find_piece<WIDTH>(job.quantizer.grid, pieces_per_row);
    float inputs[WIDTH];
    load_inputs(job, part.index, part.count, inputs);
    int32_t top = finite_amax(inputs);
    size_t block = part.count ? find_block(job.quantizer.grid, part) : SIZE_MAX;
    /* The first of each run of lanes in one block collects the run's maximum. */
    for (int distance = 1; distance < WARP; distance *= 2) {
        int32_t other = __shfl_down_sync(WHOLE_WARP, top, distance);
        if (__shfl_down_sync(WHOLE_WARP, block, distance) == block)
            top = qg_max(top, other);
    }
    bool follows = __shfl_up_sync(WHOLE_WARP, block, 1) == block && threadIdx.x % WARP;
    if (part.count && !follows)
        atomicMax(amax + block, top);
}

__device__ inline float candidate_error(const qg_quantizer &quantizer, const float (&inputs)[16],
                                        float2 candidate)
{
    float shares[16];
#pragma unroll
    for (int i = 0; i < 16; i++)
        shares[i] = qg_candidate_error(&quantizer, inputs[i], candidate.x, candidate.y);
#pragma unroll
    for (int stride = 1; stride < 16; stride *= 2)
#pragma unroll
        for (int i = 0; i < 16; i += 2 * stride)
            shares[i] += shares[i + stride];
    return shares[0];
}

__device__ inline float2 scale_and_factor(const qg_scaling &scaling, int32_t marked_amax)
{
    int32_t amax = marked_amax & ~CHOSE_FOUR;
    float scale = qg_block_scale(&scaling, scaling.type, amax, marked_amax & CHOSE_FOUR ? 1.5f : 1.0f);
    return make_float2(scale, qg_block_factor(&scaling, scaling.factor_form, amax, scale));
}

/* A thread for each block. */
__global__ void __launch_bounds__(THREADS)
    choose_four_or_six(const __grid_constant__ qg_quantize_job job, size_t blocks, int32_t *amax)
{
    const qg_quantizer &quantizer = job.quantizer;
    const qg_grid &grid = quantizer.grid;
    size_t block = thread_index();
    if (block >= blocks)
        return;
    size_t first_row = block / grid.scale_columns * grid.block_rows, column = block % grid.scale_columns * 16;
    float2 six = scale_and_factor(quantizer.scaling, amax[block]),
           four = scale_and_factor(quantizer.scaling, amax[block] | CHOSE_FOUR);
    float error_of_six = 0, error_of_four = 0;
    for (size_t row = first_row; row < qg_min_size(first_row + grid.block_rows, grid.rows); row++) {
        float inputs[16];
        load_inputs(job, row * grid.columns + column, (int)qg_min_size(16, grid.columns - column), inputs);
        error_of_six += candidate_error(quantizer, inputs, six);
        error_of_four += candidate_error(quantizer, inputs, four);
    }
    if (error_of_four < error_of_six)
        amax[block] |= CHOSE_FOUR;
}

template <typename T, int WIDTH>
__device__ inline void store_whole_codes(void *row, const piece &part, const int32_t (&codes)[WIDTH])
{
    packet<T, WIDTH> narrow;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        narrow.items[i] = (T)codes[i];
    store_packet(row, part.column, part.count, narrow);
}

template <int WIDTH>
__device__ inline void store_codes(const qg_quantize_job &job, const piece &part,
                                   const int32_t (&codes)[WIDTH])
{
    const qg_grid &grid = job.quantizer.grid;
    uint8_t *row = (uint8_t *)job.codes + part.row * grid.row_bytes;
    if (grid.storage_bits == 8) {
        store_whole_codes<uint8_t>(row, part, codes);
    } else if (grid.storage_bits == 16) {
        store_whole_codes<uint16_t>(row, part, codes);
    } else if (grid.storage_bits == 32) {
        store_whole_codes<int32_t>(row, part, codes);
    } else if constexpr (WIDTH == 1) {
        int32_t next = __shfl_down_sync(WHOLE_WARP, part.count ? codes[0] : 0, 1);
        if (part.count && part.column % 2 == 0)
            row[part.column / 2] = (uint8_t)(codes[0] | next << 4);
    } else {
        packet<uint8_t, WIDTH / 2> pairs;
#pragma unroll
        for (int i = 0; i < WIDTH; i += 2)
            pairs.items[i / 2] = (uint8_t)(codes[i] + (i + 1 < part.count ? codes[i + 1] * 16 : 0));
        store_packet(row, part.column / 2, (part.count + 1) / 2, pairs);
    }
}

__device__ inline void add_count(unsigned long long *total, int32_t count)
{
    count = __reduce_add_sync(WHOLE_WARP, count);
    if (threadIdx.x % WARP == 0 && count)
        atomicAdd(total, (unsigned long long)count);
}

struct quantize_pass {
    size_t pieces_per_row;
    int lanes_per_block; /* 0 unless the kernel measures its own blocks */
    const int32_t *amax;
    count_slot *counts;
};

template <int WIDTH>
__device__ inline float2 choose_scale(const qg_quantize_job &job, const quantize_pass &pass,
                                      const piece &part, const float (&inputs)[WIDTH])
{
    const qg_quantizer &quantizer = job.quantizer;
    const qg_grid &grid = quantizer.grid;
    float2 chosen = make_float2(quantizer.uniform_scale, quantizer.uniform_factor);
    if (pass.lanes_per_block) {
        int32_t amax = finite_amax(inputs);
        for (int distance = 1; distance < pass.lanes_per_block; distance *= 2)
            amax = qg_max(amax, __shfl_xor_sync(WHOLE_WARP, amax, distance));
        chosen = scale_and_factor(quantizer.scaling, amax);
    } else if (!quantizer.uniform && part.count) {
        chosen = scale_and_factor(quantizer.scaling, pass.amax[find_block(grid, part)]);
    }
    if (job.scales && part.count) {
        bool leads = quantizer.uniform ? part.index == 0
                     : pass.lanes_per_block
                         ? (threadIdx.x & (pass.lanes_per_block - 1)) == 0
                         : part.row % grid.block_rows == 0 && part.column % grid.block_columns == 0;
        if (leads)
            qg_store_scale(job.scales, quantizer.scaling.type, find_block(grid, part), chosen.x);
    }
    return chosen;
}

template <int WIDTH, qg_method METHOD, bool COUNTING>
__device__ __forceinline__ void round_piece(const qg_quantize_job &job, const quantize_pass &pass,
                                            const piece &part, const float (&inputs)[WIDTH],
                                            const float (&scaled)[WIDTH], float scale)
{
    const qg_quantizer &quantizer = job.quantizer;
    float elements[WIDTH];
    uint32_t random[WIDTH] = {};
    if (METHOD == QG_METHOD_GENERAL && quantizer.stochastic) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            random[i] = qg_random_bits(quantizer.key, part.index, i);
    }
    if (!job.values) {
        int32_t codes[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            codes[i] = qg_quantize_to_code(&quantizer, METHOD, inputs[i], scaled[i], random[i]);
        store_codes(job, part, codes);
        if (!COUNTING)
            return;
    }
    float multiplier = qg_block_multiplier(quantizer.decoding, scale);
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        elements[i] = qg_quantize_to_element(&quantizer, METHOD, inputs[i], scaled[i], random[i]);
    if (job.values)
        store_values(job.values, job.value_type, part, elements, multiplier, quantizer.decoding.last);
    if (!COUNTING)
        return;
    qg_tally sum = {};
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        qg_tally one = qg_classify(&quantizer, inputs[i], scaled[i], elements[i], multiplier);
        sum = {sum.saturated + one.saturated, sum.flushed + one.flushed, sum.non_finite + one.non_finite};
    }
    count_slot *slot = pass.counts + blockIdx.x % COUNT_SLOTS;
    add_count(&slot->saturated, sum.saturated);
    add_count(&slot->flushed, sum.flushed);
    add_count(&slot->non_finite, sum.non_finite);
}

template <int WIDTH, qg_method METHOD, bool COUNTING>
__global__ void __launch_bounds__(THREADS, COUNTING || METHOD == QG_METHOD_GENERAL ? 3 : 4)
    quantize_pieces(const __grid_constant__ qg_quantize_job job, const quantize_pass pass)
{
    const qg_quantizer &quantizer = job.quantizer;
    piece part = find_piece<WIDTH>(quantizer.grid, pass.pieces_per_row);
    float inputs[WIDTH], scaled[WIDTH];
    load_inputs(job, part.index, part.count, inputs);
    float2 chosen = choose_scale(job, pass, part, inputs);
    if (quantizer.divides) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            scaled[i] = qg_apply_factor(true, inputs[i], chosen.y);
    } else {
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            scaled[i] = qg_apply_factor(false, inputs[i], chosen.y);
    }
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < WIDTH; i += 2)
        has_nan |= isnan(scaled[i]) | isnan(scaled[(i + 1) % WIDTH]);
    if (METHOD == QG_METHOD_FLOAT && !__any_sync(WHOLE_WARP, has_nan))
        round_piece<WIDTH, QG_METHOD_FLOAT_NUMBERS, COUNTING>(job, pass, part, inputs, scaled, chosen.x);
    else
        round_piece<WIDTH, METHOD, COUNTING>(job, pass, part, inputs, scaled, chosen.x);
}

static qg_status allocate_zeros(qg_context *context, size_t bytes, void **memory)
{
    QG_TRY(qg_gpu_allocate(context, bytes, memory));
    return qg_gpu_zero(context, *memory, bytes);
}

qg_status qg_gpu_amax(qg_context *context, const qg_tensor *input, int32_t *amax)
{
    qg_quantize_job job = {};
    job.input = input->data;
    job.input_type = input->type;
    size_t count = qg_count(&input->shape);
    void *result = nullptr;
    qg_status status = allocate_zeros(context, sizeof *amax, &result);
    if (status == QG_OK) {
        size_t resident = (size_t)qg_gpu_find(context)->multiprocessors * 2048;
        measure_tensor<<<thread_blocks_for(qg_min_size(qg_divide_up(count, WIDE), resident)), THREADS>>>(
            job, count, (int32_t *)result);
        status = check_launch(context);
    }
    if (status == QG_OK)
        status = qg_gpu_copy(context, amax, result, sizeof *amax);
    qg_gpu_release(result);
    return status;
}

template <int WIDTH, bool COUNTING> static auto kernel_for(qg_method method)
{
    return method == QG_METHOD_FLOAT     ? quantize_pieces<WIDTH, QG_METHOD_FLOAT, COUNTING>
           : method == QG_METHOD_INTEGER ? quantize_pieces<WIDTH, QG_METHOD_INTEGER, COUNTING>
                                         : quantize_pieces<WIDTH, QG_METHOD_GENERAL, COUNTING>;
}

static int lanes_per_block(const qg_quantizer &quantizer, int width)
{
    const qg_grid &grid = quantizer.grid;
    size_t lanes = qg_divide_up(grid.block_columns, (size_t)width);
    bool fits = grid.block_rows == 1 && lanes <= WARP && (lanes & (lanes - 1)) == 0;
    return fits && !quantizer.uniform && !quantizer.four_over_six ? (int)lanes : 0;
}

template <int WIDTH>
static qg_status launch_quantizer(qg_context *context, const qg_quantize_job &job, count_slot *counts)
{
    const qg_quantizer &quantizer = job.quantizer;
    const qg_grid &grid = quantizer.grid;
    int lanes = lanes_per_block(quantizer, WIDTH);
    /* Each row starts a block of lanes, and a pair of them where two share a byte. */
    size_t pieces_per_row =
        qg_round_up(qg_divide_up(grid.columns, WIDTH), (size_t)qg_max(lanes, WIDTH == 1 ? 2 : 1));
    unsigned launched = thread_blocks_for(grid.rows * pieces_per_row);
    void *amax = nullptr;
    qg_status status = QG_OK;
    if (!lanes && !quantizer.uniform) {
        size_t blocks = qg_divide_up(grid.rows, grid.block_rows) * grid.scale_columns;
        status = allocate_zeros(context, blocks * sizeof(int32_t), &amax);
        if (status == QG_OK)
            measure_blocks<WIDTH><<<launched, THREADS>>>(job, pieces_per_row, (int32_t *)amax);
        if (status == QG_OK && quantizer.four_over_six)
            choose_four_or_six<<<thread_blocks_for(blocks), THREADS>>>(job, blocks, (int32_t *)amax);
    }
    if (status == QG_OK) {
        auto kernel =
            counts ? kernel_for<WIDTH, true>(quantizer.method) : kernel_for<WIDTH, false>(quantizer.method);
        kernel<<<launched, THREADS>>>(job, {pieces_per_row, lanes, (const int32_t *)amax, counts});
        status = check_launch(context);
    }
    qg_gpu_release(amax);
    return status;
}

qg_status qg_gpu_quantize(qg_context *context, const qg_quantize_job *job, qg_quantize_counts *counts)
{
    count_slot totals[COUNT_SLOTS] = {};
    void *slots = nullptr;
    auto launch = has_wide_pieces(job->quantizer.grid) ? launch_quantizer<WIDE> : launch_quantizer<1>;
    qg_status status = counts ? allocate_zeros(context, sizeof totals, &slots) : QG_OK;
    if (status == QG_OK)
        status = launch(context, *job, (count_slot *)slots);
    if (status == QG_OK && counts) {
        status = qg_gpu_copy(context, totals, slots, sizeof totals);
        for (const count_slot &slot : totals) {
            counts->saturated += slot.saturated;
            counts->flushed += slot.flushed;
            counts->non_finite += slot.non_finite;
        }
    }
    qg_gpu_release(slots);
    return status;
}
