/* The passes over Q, K and V: one for the means, one for the amax, and one that smooths, rotates, scales,
 * rounds and packs. A recipe runs only those that it needs, and no value is written but as a code. */
#include "attn/gpu_tokens.cuh"

static __global__ __launch_bounds__(THREADS, 3) void add_parts(const __grid_constant__ qg_gpu_operand operand,
                                                               uint32_t parts)
{
    __shared__ double of_slots[THREADS * CHANNELS];
    Place place(operand);
    uint32_t span_start = place.chunk / parts * operand.mean_span,
             start = span_start + place.chunk % parts * QG_MEAN_PART;
    uint32_t end = min(min(start + QG_MEAN_PART, span_start + operand.mean_span), operand.tokens);
    double sums[CHANNELS] = {};
    for (uint32_t first = start; first < end; first += tokens_of_block(operand)) {
        uint32_t tokens[TOKENS];
        float x[VALUES];
        place.list_tokens(first, tokens);
        load(operand, place, tokens, end, x);
#pragma unroll
        for (int i = 0; i < VALUES; i++)
            sums[i % CHANNELS] += x[i];
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; c++)
        of_slots[threadIdx.x * CHANNELS + c] = sums[c];
    __syncthreads();
    if (threadIdx.x >= operand.pitch)
        return;
    double sum = 0;
    for (uint32_t i = threadIdx.x; i < THREADS * CHANNELS; i += operand.pitch)
        sum += of_slots[i];
    operand.part_sums[((size_t)place.head * operand.mean_spans * parts + place.chunk) * operand.pitch +
                      threadIdx.x] = sum;
}

/* A block for each span, and a thread for each channel. Atomics would add in a different order each time. */
static __global__ void make_means(const __grid_constant__ qg_gpu_operand operand, uint32_t parts)
{
    double sum = 0;
    for (uint32_t part = 0; part < parts; part++)
        sum += operand.part_sums[((size_t)blockIdx.x * parts + part) * operand.pitch + threadIdx.x];
    operand.means[(size_t)blockIdx.x * operand.pitch + threadIdx.x] =
        qg_smoothing_mean(operand.plan.smoothing, operand.input_type, sum / operand.mean_span);
}

/* Where the amax is gathered for the scale of this token or channel. */
QG_DEVICE int32_t *amax_of(const qg_gpu_operand &operand, uint32_t head, uint32_t index)
{
    if (operand.plan.share == QG_SHARE_HEAD)
        head -= head % operand.heads_of_kv_head;
    else if (operand.plan.share != QG_SHARE_CHANNEL)
        index =
            (uint32_t)qg_scale_leader(operand.plan.share, operand.role == QG_QUERIES, operand.tile, index);
    return operand.amax + qg_scale_index(&operand, head, index);
}

static __global__ __launch_bounds__(THREADS, 3) void find_amax(const __grid_constant__ qg_gpu_operand operand)
{
    __shared__ __align__(16) float of_threads[THREADS * CHANNELS];
    Place place(operand);
    uint32_t tokens[TOKENS];
    float x[VALUES];
    place.list_tokens(place.chunk * tokens_of_block(operand), tokens);

    load_smoothed_and_rotated(operand, place, tokens, x);
    if (operand.plan.share != QG_SHARE_HEAD && operand.plan.share != QG_SHARE_CHANNEL) {
        float amax = own_token_amax(operand, x);
        if (place.lane < TOKENS && place.own_token(tokens) < operand.tokens)
            atomicMax(amax_of(operand, place.head, place.own_token(tokens)), qg_bits(amax));
        return;
    }
    float of_channels[CHANNELS];
    find_magnitudes(x, of_channels);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++)
        of_threads[threadIdx.x * CHANNELS + c] = of_channels[c];
    __syncthreads();
    if (threadIdx.x >= operand.pitch)
        return;
    int32_t amax = 0;
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < THREADS * CHANNELS; i += operand.pitch)
        amax = max(amax, qg_bits(of_threads[i]));
    if (operand.plan.share == QG_SHARE_HEAD)
        amax = __reduce_max_sync(~0u, amax);
    if (operand.plan.share == QG_SHARE_CHANNEL || threadIdx.x % 32 == 0)
        atomicMax(amax_of(operand, place.head, threadIdx.x), amax);
}

/* With the format as a constant, or each thread would build the table of formats in memory. */
QG_DEVICE qg_group_scale group_scale(const qg_gpu_operand &operand, float amax)
{
    auto in = [&](qg_held held) {
        const qg_operand_plan plan = {held, operand.plan.share, operand.plan.rule};
        return qg_make_group_scale(&plan, amax, operand.log2_scale);
    };
    qg_held held = operand.plan.held;
    return held == QG_HELD_E4M3   ? in(QG_HELD_E4M3)
           : held == QG_HELD_E5M2 ? in(QG_HELD_E5M2)
           : held == QG_HELD_INT8 ? in(QG_HELD_INT8)
                                  : in(QG_HELD_INT4);
}

static __global__ void make_scales(const __grid_constant__ qg_gpu_operand operand, size_t count)
{
    size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (i < count)
        operand.scales[i] = group_scale(
            operand, qg_float(*amax_of(operand, i / operand.scales_of_head, i % operand.scales_of_head)));
}

/* Correctly rounded, in the steps that the compiler uses, but with each reciprocal found and checked only
 * once. A quotient too small for these steps is far below any format's least value. */
template <int count, class Index>
QG_DEVICE void divide(float (&x)[VALUES], const float (&divisors)[count], Index index)
{
    float reciprocals[count];
    bool in_range = true;
#pragma unroll
    for (int i = 0; i < count; i++) {
        float rough = qg_rcp_approx(divisors[i]);
        reciprocals[i] = fmaf(fmaf(rough, -divisors[i], 1), rough, rough);
        in_range &= divisors[i] > 0x1p-60f && divisors[i] < 0x1p60f;
    }
    if (!in_range)
        return for_each_value(x, [&](float value, int i, int c) { return value / divisors[index(i, c)]; });
    for_each_value(x, [&](float value, int i, int c) {
        float reciprocal = reciprocals[index(i, c)], quotient = value * reciprocal;
        return fmaf(fmaf(quotient, -divisors[index(i, c)], value), reciprocal, quotient);
    });
}

/* qg_scale_value() in two parts: the product or quotient, then the rule's own rounding of it. */
template <int count, class Index>
QG_DEVICE void apply_rule(const qg_gpu_operand &operand, float (&x)[VALUES], const float (&encodes)[count],
                          Index index)
{
    qg_encode_rule rule = operand.plan.rule;
    if (!qg_rule_divides(rule))
        return for_each_value(x, [&](float value, int i, int c) { return value * encodes[index(i, c)]; });
    if (rule == QG_RULE_SAGE1_Q)
        for_each_value(x, [&](float value, int, int) { return value * operand.log2_scale; });
    divide(x, encodes, index);
    if (rule == QG_RULE_DIVIDE_BF16)
        round_to_type(QG_BF16, x);
    else if (rule != QG_RULE_DIVIDE && operand.codec.is_integer)
        for_each_value(
            x, [](float value, int, int) { return qg_scale_value(QG_RULE_SAGE2, true, value, 1, 1); });
}

QG_DEVICE void scale(const qg_gpu_operand &operand, const Place &place, const uint32_t (&tokens)[TOKENS],
                     float (&x)[VALUES])
{
    if (operand.plan.share == QG_SHARE_CHANNEL) {
        float encodes[CHANNELS];
#pragma unroll
        for (int c = 0; c < CHANNELS; c++)
            encodes[c] =
                __ldg(&operand.scales[(size_t)place.head * operand.pitch + place.lane * CHANNELS + c].encode);
        return apply_rule(operand, x, encodes, [](int, int channel) { return channel; });
    }
    uint32_t token = place.own_token(tokens);
    qg_group_scale *stored = &operand.scales[qg_scale_index(&operand, place.head, token)], own;
    if (operand.plan.share == QG_SHARE_TOKEN) {
        own = group_scale(operand, own_token_amax(operand, x));
        if (place.lane < TOKENS && token < operand.tokens)
            *stored = own;
    } else {
        own = *stored;
    }
    float encodes[TOKENS];
#pragma unroll
    for (int i = 0; i < TOKENS; i++)
        encodes[i] = __shfl_sync(~0u, own.encode, i, TOKENS);
    apply_rule(operand, x, encodes, [](int token, int) { return token; });
}

/* Whatever rounding the conversion to the stored type does not do itself. */
QG_DEVICE void round_to_format(const qg_gpu_operand &operand, float (&x)[VALUES])
{
    qg_held held = operand.plan.held;
    if (operand.stored == QG_HELD_F32 || (held == operand.stored && held != QG_HELD_FP16))
        return;
    float amax[TOKENS];
    qg_group_scale scales[TOKENS];
    find_magnitudes(x, amax);
#pragma unroll
    for (int i = 0; i < TOKENS; i++) {
        for (uint32_t lanes = 1; lanes < operand.format_block / CHANNELS; lanes *= 2)
            amax[i] = fmaxf(amax[i], from_lane_xor(amax[i], lanes));
        scales[i] = operand.format_block ? qg_make_block_scale(held, operand.plan.rule, amax[i])
                                         : qg_group_scale{1, 1};
    }
    for_each_value(x, [&](float value, int i, int) {
        return qg_round_held(QG_HELD_E4M3, &operand.codec, value * scales[i].encode) * scales[i].decode;
    });
}

/* Words of four adjacent channels, or of one channel's four tokens. */
template <bool by_channel>
QG_DEVICE void pack_bytes(const qg_gpu_operand &operand, const float (&x)[VALUES],
                          uint32_t (&words)[VALUES / 4])
{
    auto pack_with = [&](auto function) {
#pragma unroll
        for (int w = 0; w < VALUES / 4; w++) {
            const int first = by_channel ? w : 4 * w, step = by_channel ? CHANNELS : 1;
            words[w] = function(x[first], x[first + step], x[first + 2 * step], x[first + 3 * step]);
        }
    };
    uint32_t flip = operand.code_bias != 0 ? 0x80808080 : 0;
    if (operand.stored == QG_HELD_E4M3)
        pack_with([](auto... values) { return pack<QG_HELD_E4M3>(values...); });
    else if (operand.stored == QG_HELD_E5M2)
        pack_with([](auto... values) { return pack<QG_HELD_E5M2>(values...); });
    else
        pack_with([=](auto... values) { return pack<QG_HELD_INT8>(fmaxf(values, -127)...) ^ flip; });
}

/* Through shared memory, where 16 bytes of padding for each lane spread the banks. */
QG_DEVICE void store_key_blocks(const qg_gpu_operand &operand, const Place &place, uint32_t first_row,
                                const float (&x)[VALUES])
{
    enum { VECTORS = BLOCK_VALUES / 16 };
    __shared__ uint4 staged[VECTORS + VECTORS / CHANNELS];
    uint32_t words[CHANNELS], run = place.slot / 4 * (operand.pitch / CHANNELS) + place.lane;
    pack_bytes<true>(operand, x, words);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++)
        (&staged[run * (CHANNELS + 1) + c].x)[place.slot % 4] = words[c];
    __syncthreads();
    uint4 *to = (uint4 *)operand.codes + ((size_t)place.head * operand.rows + first_row) / 16 * operand.pitch;
    uint32_t vectors = min(operand.rows - first_row, tokens_of_block(operand)) / 16 * operand.pitch;
#pragma unroll
    for (uint32_t i = threadIdx.x; i < VECTORS; i += THREADS)
        if (i < vectors)
            to[i] = staged[i + i / CHANNELS];
}

template <qg_held held> QG_DEVICE uint4 pack_halves(const float *x)
{
    return {pack<held>(x[0], x[1]), pack<held>(x[2], x[3]), pack<held>(x[4], x[5]), pack<held>(x[6], x[7])};
}

QG_DEVICE void store_rows(const qg_gpu_operand &operand, const Place &place, const uint32_t (&rows)[TOKENS],
                          const float (&x)[VALUES])
{
    uint32_t words[VALUES / 4];
    if (qg_stored_bytes(operand.stored) == 1)
        pack_bytes<false>(operand, x, words);
#pragma unroll
    for (int i = 0; i < TOKENS; i++) {
        size_t at = ((size_t)place.head * operand.rows + rows[i]) * (operand.pitch / CHANNELS) + place.lane;
        const float *values = x + i * CHANNELS;
        if (rows[i] >= operand.rows)
            continue;
        if (qg_stored_bytes(operand.stored) == 1) {
            ((uint2 *)operand.codes)[at] = {words[2 * i], words[2 * i + 1]};
        } else if (operand.stored == QG_HELD_F32) {
            ((float4 *)operand.codes)[2 * at] = {values[0], values[1], values[2], values[3]};
            ((float4 *)operand.codes)[2 * at + 1] = {values[4], values[5], values[6], values[7]};
        } else {
            ((uint4 *)operand.codes)[at] = operand.stored == QG_HELD_BF16 ? pack_halves<QG_HELD_BF16>(values)
                                                                          : pack_halves<QG_HELD_FP16>(values);
        }
    }
}

/* From the last tokens to the first, since the pass before has left the last ones in the cache. */
static __global__ __launch_bounds__(THREADS, 3) void encode(const __grid_constant__ qg_gpu_operand operand,
                                                            uint32_t chunks)
{
    Place place(operand);
    uint32_t first_row = (chunks - 1 - place.chunk) * tokens_of_block(operand), rows[TOKENS], tokens[TOKENS];
    place.list_tokens(first_row, rows);
#pragma unroll
    for (int i = 0; i < TOKENS; i++) {
        tokens[i] = rows[i];
        if (operand.sampled) {
            tokens[i] = qg_query_of_row(operand.tokens, operand.rows, min(rows[i], operand.rows - 1));
            if (place.head == 0 && place.lane == 0 && rows[i] < operand.rows)
                operand.sampled[rows[i]] = tokens[i];
        }
    }
    if (operand.restoring && first_row == 0 && threadIdx.x < operand.pitch)
        operand.restoring[(size_t)place.head * operand.pitch + threadIdx.x] = {
            rotation_weight(operand, threadIdx.x / 8, threadIdx.x % 8),
            load_input(operand, place.head, 0, threadIdx.x)};
    float x[VALUES];

    load_smoothed_and_rotated(operand, place, tokens, x);
    if (operand.scales)
        scale(operand, place, tokens, x);
    round_to_format(operand, x);
    if (qg_is_in_key_blocks(&operand))
        store_key_blocks(operand, place, first_row, x);
    else
        store_rows(operand, place, rows, x);
}

qg_status qg_gpu_operand_encode(qg_context *context, const qg_gpu_operand *operand)
{
    uint32_t heads = operand->batches * operand->heads, step = tokens_of_block(*operand);
    if (operand->means) {
        uint32_t parts = qg_divide_up(operand->mean_span, QG_MEAN_PART);
        add_parts<<<heads * operand->mean_spans * parts, THREADS>>>(*operand, parts);
        make_means<<<heads * operand->mean_spans, operand->pitch>>>(*operand, parts);
    }
    if (operand->scales &&
        operand->plan.share != QG_SHARE_TOKEN) { /* a token's scale is found as it is encoded */
        size_t count = (size_t)heads * operand->scales_of_head;
        QG_TRY(qg_gpu_zero(context, operand->amax, count * sizeof *operand->amax));
        find_amax<<<heads * qg_divide_up(operand->tokens, step), THREADS>>>(*operand);
        make_scales<<<qg_divide_up(count, THREADS), THREADS>>>(*operand, count);
    }
    if (operand->codes) {
        uint32_t chunks = qg_divide_up(operand->rows, step);
        encode<<<heads * chunks, THREADS>>>(*operand, chunks);
    }
    return qg_gpu_check(context, cudaGetLastError(), "quantizing for attention");
}

qg_status qg_gpu_load_passes(qg_context *context)
{
    const void *passes[] = {(void *)add_parts, (void *)make_means, (void *)find_amax, (void *)make_scales,
                            (void *)encode};
    for (const void *pass : passes) {
        cudaFuncAttributes attributes;
        QG_TRY(qg_gpu_check(context, cudaFuncGetAttributes(&attributes, pass), "loading a kernel"));
    }
    return QG_OK;
}
