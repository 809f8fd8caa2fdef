/* `real` on the GPU against the model on the CPU, in every bit. */
#include "core/tensor.h"
#include "tests/support/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    size_t m, n, k;
} product_shape;

typedef struct {
    const char *x, *w;
} format_pair;

/* Beyond the probe's modes, what an H100 also runs on its tensor cores. */
static const format_pair other_native_pairs[] = {
    {"e4m3:scale=none", "e4m3:scale=none"},
    {"e4m3:scale=floor", "e4m3:block=row"},
    {"e4m3:block=128x128", "e5m2:block=128x128"},
    {"e4m3:block=row", "e4m3:block=1x128"},
    {"e4m3:block=1x128:scale=rceil", "e4m3:block=256x256"},
    {"mxfp8", "e4m3:block=1x64"},
    {"e5m2:block=1x50", "e4m3:block=128x100"},
    {"int4:block=row", "int8"},
    {"bf16", "nvfp4"},
    {"fp16", "nvfp4"},
    {"nvfp4", "bf16"},
    {"e4m3:block=row", "mxfp4"},
    {"bf16", "int4:block=1x20"},
    {"bf16", "int8:block=row"},
    {"mxfp6", "mxfp6"},
};

static const format_pair modelled_pairs[] = {
    {"e5m2", "e5m2"},           {"e4m3:block=1x48", "e4m3:block=3x20"}, {"mxfp8", "mxfp4"},
    {"e2m3", "e3m2:block=row"}, {"mxint8", "int8:block=1x7"},
};

static size_t random_below(uint64_t *seed, size_t limit)
{
    return next_random(seed) % limit;
}

/* Sizes of every order of magnitude, half of them rounded to what the tensor cores take unpadded. */
static size_t random_size(uint64_t *seed, size_t most)
{
    size_t size = (size_t)pow((double)most, (double)random_below(seed, 1001) / 1000);
    return next_random(seed) % 2 ? size : qg_round_up(size, 16);
}

static qg_quantized quantized(qg_context *context, const qg_tensor *values, const char *spec)
{
    qg_format format;
    qg_quantized result = {0};
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_set_device(context, QG_DEVICE_CPU));
    assert_ok(context, qg_quantize(context, values, &format, &result));
    return result;
}

static qg_tensor product_on(qg_context *context, qg_device device, const qg_quantized *x,
                            const qg_quantized *w, const qg_real_options *options, qg_type type,
                            qg_provenance *provenance)
{
    qg_tensor y;
    assert_ok(context,
              qg_tensor_create(context, type, qg_matrix_shape(qg_rows(&x->shape), qg_rows(&w->shape)), &y));
    assert_ok(context, qg_set_device(context, device));
    assert_ok(context, qg_real_product(context, x, w, options, &y, provenance));
    return y;
}

/* Prints each failure and goes on, so that one run shows them all. */
static bool devices_agree(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                          const qg_real_options *options, qg_type type, bool needs_tensor_cores)
{
    qg_provenance provenance;
    qg_tensor expected = product_on(context, QG_DEVICE_CPU, x, w, options, type, NULL);
    qg_tensor got = product_on(context, QG_DEVICE_GPU, x, w, options, type, &provenance);
    size_t different = qg_count_different(&got, &expected);
    bool right_engine = needs_tensor_cores ? provenance.engine == QG_ENGINE_TENSOR_CORES
                                           : provenance.engine != QG_ENGINE_CPU_MODEL;
    if (different || !right_engine)
        print_error("%s %s by %s %s into %s on %s (%s; %s): %zu results differ\n", x->format.spec,
                    qg_describe_shape(&x->shape).text, w->format.spec, qg_describe_shape(&w->shape).text,
                    qg_type_name(type), provenance.chip, qg_engine_name(provenance.engine),
                    provenance.arithmetic, different);
    qg_tensor_free(&expected);
    qg_tensor_free(&got);
    return !different && right_engine;
}

/* Every pair of this file in turn; false after the last. */
static bool pair_at(size_t index, bool with_modelled, format_pair *pair, qg_accumulation *accumulation)
{
    size_t modes = 0;
    while (qg_probe_mode_at(modes))
        modes++;
    const qg_probe_mode *mode = qg_probe_mode_at(index);
    *accumulation = mode ? mode->accumulation : (qg_accumulation)(index % 2);
    size_t other = index - modes, modelled = other - QG_LENGTH(other_native_pairs);
    if (mode)
        *pair = (format_pair){mode->x_format, mode->w_format};
    else if (other < QG_LENGTH(other_native_pairs))
        *pair = other_native_pairs[other];
    else if (with_modelled && modelled < QG_LENGTH(modelled_pairs))
        *pair = modelled_pairs[modelled];
    else
        return false;
    return true;
}

static qg_real_options local_options(qg_context *context)
{
    qg_real_options options = {0};
    skip_without_gpu(context);
    if (qg_local_chip(context, &options.chip) != QG_OK)
        skip();
    return options;
}

/* Other GPUs have fewer modes, and only need the right bits. */
static bool is_hopper(const qg_real_options *options)
{
    return strcmp(options->chip.spec, "h100") == 0;
}

/* Every pair that the tensor cores may take. */
static size_t failures_for_shape(qg_context *context, product_shape shape, uint64_t *seed)
{
    qg_real_options options = local_options(context);
    qg_distribution distribution = (qg_distribution)random_below(seed, QG_HALFNORMAL + 1);
    qg_tensor x =
        drawn_tensor(context, distribution, next_random(seed), QG_BF16, qg_matrix_shape(shape.m, shape.k));
    qg_tensor w =
        drawn_tensor(context, distribution, next_random(seed), QG_BF16, qg_matrix_shape(shape.n, shape.k));
    size_t failures = 0;
    format_pair pair;
    for (size_t i = 0; pair_at(i, false, &pair, &options.accumulation); i++) {
        static const qg_type types[] = {QG_F32, QG_F32, QG_F32, QG_F32, QG_BF16, QG_BF16, QG_FP16, QG_F64};
        qg_quantized qx = quantized(context, &x, pair.x), qw = quantized(context, &w, pair.w);
        failures += !devices_agree(context, &qx, &qw, &options, types[random_below(seed, QG_LENGTH(types))],
                                   is_hopper(&options));
        qg_quantized_free(&qx);
        qg_quantized_free(&qw);
    }
    qg_tensor_free(&x);
    qg_tensor_free(&w);
    return failures;
}

static void tensor_cores_match_on_random_shapes(void **state)
{
    enum { SHAPES = 200 };
    uint64_t seed = 1;
    size_t failures = 0;
    for (size_t i = 0; i < SHAPES; i++) {
        product_shape shape = {random_size(&seed, 700), random_size(&seed, 700), random_size(&seed, 5000)};
        if (i % 25 == 0)
            shape = (product_shape){shape.m % 150 + 1, shape.n % 150 + 1, 16385 + shape.k};
        if (i % 8 == 0)
            shape.m = 1;
        failures += failures_for_shape(*state, shape, &seed);
    }
    assert_int_equal(failures, 0);
}

/* Over 10^8 results, from kernels that fill the GPU; packed FP4 takes each of its larger tiles. */
static void tensor_cores_match_on_large_shapes(void **state)
{
    static const product_shape shapes[] = {{2048, 2304, 384}, {4090, 2040, 160}, {1000, 1203, 272},
                                           {128, 16640, 384}, {100, 8000, 200},  {9, 16640, 256}};
    uint64_t seed = 2;
    size_t failures = 0;
    for (size_t i = 0; i < QG_LENGTH(shapes); i++)
        failures += failures_for_shape(*state, shapes[i], &seed);
    assert_int_equal(failures, 0);
}

typedef enum { ORDINARY, ANY_FINITE_CODES, ANY_CODES, TINY_SCALES, ANY_SCALES, ROUGHNESSES } roughness;

/* A row in four gets arbitrary bytes, at a rate that leaves most of its results finite. */
static void roughen_codes(const qg_quantized *operand, bool finite, uint64_t *seed)
{
    const qg_element *element = &operand->format.element;
    uint8_t mask = element->bits == 6 ? 0x3F : 0xFF, *codes = operand->codes;
    for (size_t row = 0; row < qg_rows(&operand->shape); row++) {
        size_t one_in = row % 4 == 0 ? 1 : row % 4 == 1 ? 40 : SIZE_MAX;
        for (size_t i = 0; i < operand->row_bytes; i++) {
            uint8_t *code = &codes[row * operand->row_bytes + i];
            if (random_below(seed, one_in) == 0)
                *code = (uint8_t)next_random(seed) & mask &
                        (finite && element->specials != QG_SPECIALS_NONE ? 0xBF : 0xFF);
            else if (row % 4 == 2 && i / 24 % 2)
                *code = 0;
        }
    }
}

static void roughen_scales(qg_quantized *operand, bool tiny, uint64_t *seed)
{
    static const float factors[] = {0x1p-70f, 0x1p-64f, 0x1p-130f, 0x1p70f, -1, 0, 1, INFINITY, NAN};
    size_t count = operand->scales ? operand->scale_rows * operand->scale_columns : 0;
    for (size_t i = 0; i < count; i++) {
        if (!tiny && count > 1 && random_below(seed, 4))
            continue;
        if (operand->format.scale_type == QG_SCALE_F32)
            ((float *)operand->scales)[i] *= factors[random_below(seed, tiny ? 2 : QG_LENGTH(factors))];
        else if (tiny)
            ((uint8_t *)operand->scales)[i] = operand->format.scale_type == QG_SCALE_E8M0
                                                  ? 50 + random_below(seed, 12)
                                                  : random_below(seed, 9);
        else
            ((uint8_t *)operand->scales)[i] = (uint8_t)next_random(seed);
    }
    if (tiny && operand->format.scale_type == QG_SCALE_UE4M3)
        operand->global_decode *= 0x1p-58f;
}

static qg_quantized rough_operand(qg_context *context, const char *spec, size_t rows, size_t k, roughness how,
                                  uint64_t *seed)
{
    qg_tensor values = drawn_tensor(context, QG_STUDENT, next_random(seed), QG_F32, qg_matrix_shape(rows, k));
    qg_quantized operand = quantized(context, &values, spec);
    qg_tensor_free(&values);
    if (how == ANY_FINITE_CODES || how == ANY_CODES)
        roughen_codes(&operand, how == ANY_FINITE_CODES, seed);
    if (how == TINY_SCALES || how == ANY_SCALES)
        roughen_scales(&operand, how == TINY_SCALES, seed);
    return operand;
}

/* Every pair at every roughness. */
static size_t failures_for_chip(qg_context *context, qg_real_options options, product_shape shape,
                                bool native, uint64_t *seed)
{
    size_t failures = 0;
    format_pair pair;
    for (size_t i = 0; pair_at(i, !native, &pair, &options.accumulation); i++) {
        for (roughness how = ORDINARY; how < ROUGHNESSES; how++) {
            qg_quantized x = rough_operand(context, pair.x, shape.m, shape.k, how, seed);
            qg_quantized w = rough_operand(context, pair.w, shape.n, shape.k, how, seed);
            failures += !devices_agree(context, &x, &w, &options, random_below(seed, 4) ? QG_F32 : QG_BF16,
                                       native && is_hopper(&options));
            qg_quantized_free(&x);
            qg_quantized_free(&w);
        }
    }
    return failures;
}

static void tensor_cores_match_on_special_values(void **state)
{
    static const product_shape shapes[] = {{64, 160, 416}, {36, 48, 16}, {131, 67, 149}};
    qg_real_options options = local_options(*state);
    uint64_t seed = 3;
    size_t failures = 0;
    for (size_t i = 0; i < QG_LENGTH(shapes); i++)
        failures += failures_for_chip(*state, options, shapes[i], true, &seed);
    assert_int_equal(failures, 0);
}

static void every_model_matches_on_cuda_cores(void **state)
{
    static const char *const designed[] = {"h100:splitk=3", "h100:bits=15:promote=64", "ada:bits=16:result=9",
                                           "b200:bits=37:block=4:promote=64:splitk=2",
                                           "b200:bits=3:result=20"};
    qg_context *context = *state;
    skip_without_gpu(context);
    uint64_t seed = 4;
    size_t failures = 0, named = 0;
    while (qg_chip_name(named))
        named++;
    for (size_t i = 0; i < named + QG_LENGTH(designed); i++) {
        qg_real_options options = {0};
        assert_ok(context,
                  qg_chip_parse(context, i < named ? qg_chip_name(i) : designed[i - named], &options.chip));
        product_shape shape = {60 + random_below(&seed, 20), 120 + random_below(&seed, 20),
                               260 + random_below(&seed, 200)};
        failures += failures_for_chip(context, options, shape, false, &seed);
    }
    assert_int_equal(failures, 0);
}

/* Enough results for the narrow adder's two larger tiles. */
static void a_large_model_matches(void **state)
{
    qg_context *context = *state;
    skip_without_gpu(context);
    uint64_t seed = 7;
    qg_quantized w = rough_operand(context, "e5m2:block=1x160", 2100, 300, ANY_FINITE_CODES, &seed);
    for (size_t rows = 500; rows <= 2000; rows *= 4) {
        qg_quantized x = rough_operand(context, "e5m2", rows, 300, ANY_CODES, &seed);
        assert_true(devices_agree(context, &x, &w, &(qg_real_options){0}, QG_F32, false));
        qg_quantized_free(&x);
    }
    qg_quantized_free(&w);
}

static void initial_accumulators_match(void **state)
{
    static const char *const chips[] = {"h100", "b200", "exact"};
    static const float specials[] = {INFINITY,         -INFINITY, NAN,      -0.0f, 0x1p-140f,
                                     -0x1.fffffep127f, 0x1p31f,   -0x1p31f, 2.5f};
    qg_context *context = *state;
    skip_without_gpu(context);
    product_shape shape = {21, 70, 150};
    qg_tensor initial = drawn_tensor(context, QG_STUDENT, 0, QG_F32, qg_matrix_shape(shape.m, shape.n));
    for (size_t i = 0; i < shape.m * shape.n; i += 5)
        set_value(&initial, i, specials[i / 5 % QG_LENGTH(specials)]);
    uint64_t seed = 5;
    size_t failures = 0;
    for (size_t i = 0; i < QG_LENGTH(chips); i++) {
        qg_real_options options = {.initial = &initial};
        assert_ok(context, qg_chip_parse(context, chips[i], &options.chip));
        failures += failures_for_chip(context, options, shape, false, &seed);
    }
    qg_tensor_free(&initial);
    assert_int_equal(failures, 0);
}

/* Views may start anywhere, and nothing around the output may be written. */
static void operands_and_outputs_may_stay_on_the_gpu(void **state)
{
    enum { M = 48, N = 80, K = 256, COUNT = M * N };
    qg_context *context = *state;
    qg_real_options options = local_options(context);
    uint64_t seed = 6;
    format_pair pair;
    for (size_t i = 0; pair_at(i, true, &pair, &options.accumulation); i++) {
        qg_quantized x = rough_operand(context, pair.x, M, K, ORDINARY, &seed), gpu_x = {0};
        qg_quantized w = rough_operand(context, pair.w, N, K, ORDINARY, &seed), gpu_w = {0};
        assert_ok(context, qg_quantized_copy(context, &x, QG_GPU_MEMORY, &gpu_x));
        assert_ok(context, qg_quantized_copy(context, &w, QG_GPU_MEMORY, &gpu_w));
        qg_tensor expected = product_on(context, QG_DEVICE_CPU, &x, &w, &options, QG_F32, NULL);
        float around[COUNT + 2] = {[0] = 7, [COUNT + 1] = 7};
        qg_tensor host = float_matrix(around, 1, COUNT + 2), room = {0};
        assert_ok(context, qg_tensor_copy(context, &host, QG_GPU_MEMORY, &room));
        qg_tensor y = {(float *)room.data + 1, QG_F32, expected.shape, QG_GPU_MEMORY, NULL};
        assert_ok(context, qg_real_product(context, &gpu_x, &gpu_w, &options, &y, NULL));
        assert_ok(context, qg_tensor_copy(context, &room, QG_HOST_MEMORY, &host));
        assert_same_floats(pair.x, around + 1, expected.data, COUNT);
        assert_true(around[0] == 7 && around[COUNT + 1] == 7);
        qg_tensor_free(&room);
        qg_tensor_free(&expected);
        qg_quantized *operands[] = {&x, &w, &gpu_x, &gpu_w};
        for (size_t j = 0; j < QG_LENGTH(operands); j++)
            qg_quantized_free(operands[j]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_model_matches_on_cuda_cores),
        CONTEXT_TEST(a_large_model_matches),
        CONTEXT_TEST(initial_accumulators_match),
        CONTEXT_TEST(tensor_cores_match_on_special_values),
        CONTEXT_TEST(operands_and_outputs_may_stay_on_the_gpu),
        CONTEXT_TEST(tensor_cores_match_on_large_shapes),
        CONTEXT_TEST(tensor_cores_match_on_random_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
