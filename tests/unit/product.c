/* Whole products: which arithmetic a pair of formats gets, and that tiles and threads leave its bits alone.
 */
#include "tests/support/plain_chain.h"
#include "tests/support/testing.h"

#include "quant/rows.h"
#include "realquant/plan.h"

#include <stdio.h>
#include <stdlib.h>

static qg_quantized quantize(qg_context *context, const char *spec, const qg_tensor *values)
{
    qg_format format;
    qg_quantized result = {0};
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_quantize(context, values, &format, &result));
    return result;
}

/* Magnitudes drift over rows and along K, so that no two scales are alike. */
static qg_quantized random_operand(qg_context *context, const char *spec, size_t rows, size_t k,
                                   uint64_t seed)
{
    qg_tensor values;
    assert_ok(context, qg_tensor_create(context, QG_F32, qg_matrix_shape(rows, k), &values));
    for (size_t i = 0; i < rows * k; i++)
        ((float *)values.data)[i] = ldexpf((float)(next_random(&seed) % 2001) - 900, (int)(i / 23 % 5) - 11);
    qg_quantized result = quantize(context, spec, &values);
    qg_tensor_free(&values);
    return result;
}

static qg_real_options options_for(qg_context *context, const char *chip)
{
    qg_real_options options = {0};
    if (chip)
        assert_ok(context, qg_chip_parse(context, chip, &options.chip));
    return options;
}

static const struct {
    const char *x, *w, *chip, *chosen, *words;
    qg_evidence evidence;
} cases[] = {
    {"bf16", "bf16", NULL, "h100", "bf16 instruction (16 products a step, 25 bits)", QG_EVIDENCE_RECORDINGS},
    {"fp16", "fp16", "a100", "a100", "fp16 instruction (8 products a step, 24 bits)", QG_EVIDENCE_RECORDINGS},
    {"e4m3", "e5m2", NULL, "h100", "promoted every 128", QG_EVIDENCE_RECORDINGS},
    {"e4m3:block=row", "e4m3", "ada", "ada", "16 products a step, 13 bits", QG_EVIDENCE_RECORDINGS},
    {"e4m3:block=1x128", "e4m3:block=128x128", NULL, "h100", "after each 128", QG_EVIDENCE_RECORDINGS},
    {"e4m3:block=1x128", "e4m3:block=1x128", "h100:splitk=2", "h100:splitk=2", "K split in 2",
     QG_EVIDENCE_PUBLISHED},
    {"e4m3:block=1x200", "e5m2:block=3x48", NULL, "h100", "W scaled in float32 after each 48",
     QG_EVIDENCE_RECORDINGS},
    {"e4m3:block=1x256", "e4m3:block=row", NULL, "h100", "X scaled in float32 after each 256",
     QG_EVIDENCE_RECORDINGS},
    {"e4m3", "e4m3", "h100:bits=16:promote=64", "h100:bits=16:promote=64", "16 bits), promoted every 64",
     QG_EVIDENCE_NONE},
    {"e4m3", "e4m3", "a100", "a100", "X expanded to bf16", QG_EVIDENCE_RECORDINGS},
    {"int8:block=row", "int4", NULL, "h100", "exact int32 sums", QG_EVIDENCE_RECORDINGS},
    {"mxint8", "int8:block=1x64", NULL, "h100", "X scaled in float32 after each 32", QG_EVIDENCE_RECORDINGS},
    {"nvfp4", "nvfp4:block=16x16", NULL, "b200", "block-scaled FP4", QG_EVIDENCE_RECORDINGS},
    {"mxfp4", "mxfp4", "rtx5090", "rtx5090", "block-scaled FP4", QG_EVIDENCE_RECORDINGS},
    {"nvfp4", "nvfp4", "h100", "h100", "W expanded to bf16", QG_EVIDENCE_RECORDINGS},
    {"mxfp8", "mxfp4", NULL, "b200", "FP8-family", QG_EVIDENCE_RECORDINGS},
    {"mxfp6", "e4m3:block=1x128", "rtx5090", "rtx5090", "FP8-family", QG_EVIDENCE_PUBLISHED},
    {"mxfp8", "mxfp8", "h100", "h100", "after each 32", QG_EVIDENCE_RECORDINGS},
    {"e4m3:block=1x128:scale=rceil", "e4m3:block=128x128:scale=rceil", "b200", "b200", "FP8-family",
     QG_EVIDENCE_RECORDINGS},
    {"e2m3", "e2m1:block=row", NULL, "b200", "FP8-family", QG_EVIDENCE_RECORDINGS},
    {"fp16", "int4:block=1x128", "h100", "h100", "W dequantized and rounded to fp16", QG_EVIDENCE_RECORDINGS},
    {"bf16", "nvfp4", NULL, "exact", "float64 sums", QG_EVIDENCE_NONE},
    {"f32", "e4m3:block=2x24", NULL, "exact", "float64 sums", QG_EVIDENCE_NONE},
};

enum { MOST_K = 400 };

/* One row as the adder receives it, with a scale for each element. */
typedef struct {
    float values[MOST_K], stored_scales[MOST_K], last_scale;
    const qg_feed *feed;
    const qg_quantized *operand;
} fed_row;

static void feed_row(const qg_plan *plan, const qg_feed *feed, const qg_quantized *operand, size_t row,
                     fed_row *fed)
{
    fed->feed = feed;
    fed->operand = operand;
    qg_load_elements(operand, row, 0, plan->k, fed->values);
    for (size_t k = 0; k < plan->k; k++) {
        qg_load_scales(operand, row, k / operand->block_columns, 1, &fed->stored_scales[k]);
        if (feed->scales == QG_SCALES_EXPANDED)
            fed->values[k] = qg_expand(plan->carrier, fed->values[k], fed->stored_scales[k]);
    }
    fed->last_scale = (feed->scales == QG_SCALES_LAST ? fed->stored_scales[0] : 1) * operand->global_decode;
}

static float scale_used(const fed_row *row, qg_scale_use use, size_t k)
{
    return row->feed->scales == use ? row->stored_scales[k] : 1;
}

static double plain_sum(const fed_row *x, const fed_row *w, size_t begin, size_t end)
{
    double sum = 0;
    for (size_t k = begin; k < end; k++)
        sum += ((double)x->values[k] * scale_used(x, QG_SCALES_IN_INSTRUCTION, k)) *
               ((double)w->values[k] * scale_used(w, QG_SCALES_IN_INSTRUCTION, k));
    return sum;
}

static qg_operand span_of(const fed_row *row, size_t begin, size_t end)
{
    return (qg_operand){row->values + begin,
                        1,
                        end - begin,
                        0,
                        1,
                        row->feed->min_exponent,
                        row->feed->scales == QG_SCALES_IN_INSTRUCTION ? row->stored_scales + begin : NULL,
                        0,
                        1,
                        row->operand->format.scale_type == QG_SCALE_UE4M3 ? -6 : -127};
}

static float plain_block(const qg_plan *plan, const fed_row *x, const fed_row *w, size_t begin, size_t end)
{
    if (plan->adder.kind == QG_ADDER_INTEGER)
        return (float)plain_sum(x, w, begin, end);
    float block = 0;
    for (size_t k = begin, next; k < end; k = next) {
        next = begin + qg_next_cut(k - begin, plan->promote, end - begin);
        qg_operand left = span_of(x, k, next), right = span_of(w, k, next);
        block += plain_chain(&plan->adder, &left, 0, &right, 0, 0);
    }
    return block;
}

static float plain_output(const qg_plan *plan, const fed_row *x, const fed_row *w)
{
    if (plan->adder.kind == QG_ADDER_EXACT)
        return qg_scale_exact_total(plain_sum(x, w, 0, plan->k), x->last_scale, w->last_scale);
    float total = -0.0f, part = 0;
    for (size_t k = 0, next; k < plan->k; k = next) {
        size_t part_end = qg_next_cut(k, plan->split, plan->k);
        next = qg_next_cut(k, qg_block_period(x->feed, x->operand),
                           qg_next_cut(k, qg_block_period(w->feed, w->operand), part_end));
        part = qg_add_block(plan->block_order, part, plain_block(plan, x, w, k, next),
                            scale_used(x, QG_SCALES_PER_BLOCK, k), scale_used(w, QG_SCALES_PER_BLOCK, k));
        if (next == part_end) {
            total += part;
            part = 0;
        }
    }
    return qg_scale_total(plan->total_order, total, x->last_scale, w->last_scale);
}

/* Whatever the plan, the result must be the product of the dequantized operands. 13 bits lose under 2^-13 of
 * a step's largest term for each of its 33 terms and again in the result; rounding an operand to 16 bits
 * loses less. */
static void check_near_exact(const fed_row *x, const fed_row *w, size_t depth, float got)
{
    double sum = 0, magnitudes = 0;
    for (size_t k = 0; k < depth; k++) {
        double term =
            (double)x->values[k] * w->values[k] * x->operand->global_decode * w->operand->global_decode;
        term *= x->feed->scales == QG_SCALES_EXPANDED ? 1 : x->stored_scales[k];
        term *= w->feed->scales == QG_SCALES_EXPANDED ? 1 : w->stored_scales[k];
        sum += term;
        magnitudes += fabs(term);
    }
    assert_within(got, sum, 4 * 34 * 0x1p-13 * magnitudes);
}

static void check_case(qg_context *context, size_t index, size_t m, size_t n, size_t k)
{
    qg_quantized x = random_operand(context, cases[index].x, m, k, 1),
                 w = random_operand(context, cases[index].w, n, k, 2);
    qg_real_options options = options_for(context, cases[index].chip);
    qg_plan plan;
    assert_ok(context, qg_plan_product(context, &x, &w, &options, &plan));
    qg_tensor one_thread = {0}, y = {0};
    assert_ok(context, qg_set_threads(context, 1));
    assert_ok(context, qg_real_product(context, &x, &w, &options, &one_thread, NULL));
    assert_ok(context, qg_set_threads(context, 3));
    assert_ok(context, qg_real_product(context, &x, &w, &options, &y, NULL));

    char label[200];
    snprintf(label, sizeof label, "%s by %s, %zux%zux%zu", cases[index].x, cases[index].w, m, n, k);
    assert_same_floats(label, y.data, one_thread.data, m * n);
    static fed_row x_row, w_row;
    for (size_t i = m * n - 1, step = m * n / 60 + 1; i < m * n; i -= step) {
        feed_row(&plan, &plan.x, &x, i / n, &x_row);
        feed_row(&plan, &plan.w, &w, i % n, &w_row);
        float expected = plain_output(&plan, &x_row, &w_row), got = ((float *)y.data)[i];
        assert_same_floats(label, &got, &expected, 1);
        check_near_exact(&x_row, &w_row, k, got);
    }
    qg_tensor_free(&one_thread);
    qg_tensor_free(&y);
    qg_quantized_free(&x);
    qg_quantized_free(&w);
}

static void products_follow_their_plan(void **state)
{
    static const size_t shapes[][3] = {{1, 1, 1}, {1, 130, 399}, {150, 3, 257}, {7, 65, 31}, {261, 270, 300}};
    assert_ok(*state, qg_set_device(*state, QG_DEVICE_CPU));
    for (size_t i = 0; i < QG_LENGTH(cases); i++)
        for (size_t s = 0; s < QG_LENGTH(shapes); s++)
            check_case(*state, i, shapes[s][0], shapes[s][1], shapes[s][2]);
}

static qg_status multiply_formats(qg_context *context, const char *x_spec, const char *w_spec,
                                  const char *chip, size_t w_depth, qg_provenance *provenance)
{
    qg_quantized x = random_operand(context, x_spec, 2, 256, 1),
                 w = random_operand(context, w_spec, 3, w_depth, 2);
    qg_real_options options = options_for(context, chip);
    qg_tensor y = {0};
    qg_status status = qg_real_product(context, &x, &w, &options, &y, provenance);
    qg_tensor_free(&y);
    qg_quantized_free(&x);
    qg_quantized_free(&w);
    return status;
}

static void results_say_what_ran(void **state)
{
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_provenance provenance;
        assert_ok(*state, multiply_formats(*state, cases[i].x, cases[i].w, cases[i].chip, 256, &provenance));
        assert_string_equal(provenance.chip, cases[i].chosen);
        if (!strstr(provenance.arithmetic, cases[i].words))
            fail_msg("\"%s\" lacks \"%s\"", provenance.arithmetic, cases[i].words);
        assert_int_equal(provenance.evidence, cases[i].evidence);
        assert_int_equal(provenance.engine, QG_ENGINE_CPU_MODEL);
    }
}

static void impossible_requests_name_the_cause(void **state)
{
    qg_context *context = *state;
    assert_fails(context, multiply_formats(context, "f32", "f32", "h100", 256, NULL), QG_UNSUPPORTED,
                 "'exact'");
    assert_fails(context, multiply_formats(context, "bf16", "fp16", "b200", 256, NULL), QG_UNSUPPORTED,
                 "'exact'");
    assert_fails(context, multiply_formats(context, "e4m3", "e4m3", NULL, 255, NULL), QG_BAD_DATA,
                 "X is 2x256 and W is 3x255");
    assert_fails(context, multiply_formats(context, "e4m3", "e4m3", "h100:promote=48", 256, NULL),
                 QG_BAD_ARGUMENT, "32 products");
    assert_fails(context, multiply_formats(context, "int8", "int8:rotate=32", NULL, 256, NULL),
                 QG_BAD_ARGUMENT, "rotate=");
    qg_chip chip;
    assert_fails(context, qg_chip_parse(context, "h1000", &chip), QG_BAD_ARGUMENT, "h100, b200");
    assert_fails(context, qg_chip_parse(context, "h100:bits=99", &chip), QG_BAD_ARGUMENT, "from 1 to 37");
    assert_fails(context, qg_chip_parse(context, "h100:block=12", &chip), QG_BAD_ARGUMENT, "4, 8, 16 or 32");
    assert_fails(context, qg_chip_parse(context, "exact:bits=3", &chip), QG_BAD_ARGUMENT, "no keys");
}

/* x . w, where each is `pattern` repeated to length k, cast without a scale. */
static float dot(qg_context *context, const char *spec, const float x_pattern[2], const float w_pattern[2],
                 size_t k, qg_real_options options)
{
    qg_tensor values;
    qg_quantized operands[2];
    assert_ok(context, qg_tensor_create(context, QG_F32, qg_matrix_shape(1, k), &values));
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < k; i++)
            ((float *)values.data)[i] = (side ? w_pattern : x_pattern)[i % 2];
        operands[side] = quantize(context, spec, &values);
    }
    float result;
    qg_tensor y = {.data = &result, .shape = qg_matrix_shape(1, 1)};
    assert_ok(context, qg_real_product(context, &operands[0], &operands[1], &options, &y, NULL));
    qg_quantized_free(&operands[0]);
    qg_quantized_free(&operands[1]);
    qg_tensor_free(&values);
    return result;
}

static void integer_sums_are_int32(void **state)
{
    const qg_real_options defaults = {0};
    const float largest[] = {127, 127};
    assert_true(dot(*state, "int8:scale=none", (float[]){-44, -20}, (float[]){24, 127}, 2, defaults) ==
                -3596);
    assert_true(dot(*state, "int8:scale=none", largest, largest, 4, defaults) == 64516);
    assert_true(dot(*state, "int8:scale=none", largest, largest, 133144, defaults) ==
                (float)(16129 * 133144));
    assert_true(dot(*state, "int8:scale=none", largest, largest, 133145, defaults) ==
                (float)(16129.0 * 133145 - 0x1p32));
}

/* Once the sum reaches 2^14, a product of 1 is below Hopper's 13 bits. */
static void a_long_fp8_sum_stalls_unless_promoted(void **state)
{
    const float ones[] = {1, 1};
    qg_real_options options = {.accumulation = QG_ACCUMULATE_FAST};
    assert_true(dot(*state, "e4m3:scale=none", ones, ones, 1 << 17, options) == 0x1p14f);
    assert_true(dot(*state, "e4m3:scale=none", ones, ones, 1 << 17, (qg_real_options){0}) == 0x1p17f);
    assert_ok(*state, qg_chip_parse(*state, "h100:bits=15", &options.chip));
    assert_true(dot(*state, "e4m3:scale=none", ones, ones, 1 << 17, options) == 0x1p16f);
    assert_ok(*state, qg_chip_parse(*state, "h100:splitk=4", &options.chip));
    assert_true(dot(*state, "e4m3:scale=none", ones, ones, 1 << 17, options) == 0x1p16f);
}

static void specials_pass_as_on_the_chip(void **state)
{
    const char *spec = "bf16:overflow=ieee";
    const qg_real_options defaults = {0};
    assert_true(dot(*state, spec, (float[]){INFINITY, 1}, (float[]){-1, 1}, 40, defaults) == -INFINITY);
    assert_true(isnan(dot(*state, spec, (float[]){INFINITY, 1}, (float[]){0, 1}, 2, defaults)));
    assert_true(isnan(dot(*state, spec, (float[]){INFINITY, INFINITY}, (float[]){-1, 1}, 2, defaults)));
    assert_true(
        dot(*state, spec, (float[]){0x1p100f, 0x1p100f}, (float[]){0x1p100f, -0x1p100f}, 2, defaults) == 0);
    assert_true(dot(*state, spec, (float[]){0x1p64f, 0}, (float[]){0x1p64f, 0}, 2, defaults) == INFINITY);
    assert_true(dot(*state, spec, (float[]){0x1p-70f, 0}, (float[]){-0x1p-70f, 0}, 2, defaults) ==
                -0x1p-140f);
    assert_int_equal(qg_bits(dot(*state, spec, (float[]){0x1p-76f, 0}, (float[]){-0x1p-76f, 0}, 2, defaults)),
                     0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(products_follow_their_plan),
        CONTEXT_TEST(results_say_what_ran),
        CONTEXT_TEST(impossible_requests_name_the_cause),
        CONTEXT_TEST(integer_sums_are_int32),
        CONTEXT_TEST(a_long_fp8_sum_stalls_unless_promoted),
        CONTEXT_TEST(specials_pass_as_on_the_chip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
