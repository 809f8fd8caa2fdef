/* The tuned kernels of every instruction set against the plain step, on values that reach each rule. */
#include "tests/support/plain_chain.h"
#include "tests/support/testing.h"

#include "realquant/chip.h"
#include "realquant/panel.h"
#include "realquant/step.h"

#include <stdio.h>

enum { MOST_ROWS = 70, MOST_DEPTH = 200, SCALE_COLUMNS = MOST_DEPTH / 16 + 1 };

typedef struct {
    const char *name;
    int mantissa_bits, min_exponent, max_exponent;
    bool has_specials;
} value_kind;

static const value_kind bf16 = {"bf16", 7, -126, 127, true}, fp16 = {"fp16", 10, -14, 15, true},
                        e4m3 = {"e4m3", 3, -6, 8, true}, e5m2 = {"e5m2", 2, -14, 15, true},
                        e2m1 = {"e2m1", 1, 0, 2, false}, e8m0 = {"e8m0", 0, -127, 127, true},
                        f32 = {"f32", 23, -126, 127, true}, modest_f32 = {"f32", 23, -126, 40, true};

typedef struct {
    qg_instruction instruction;
    const value_kind *left, *right, *scales, *c;
    unsigned scale_block;
    bool short_range;
} input_kind;

static const input_kind input_kinds[] = {
    {QG_INSTRUCTION_16_BIT, &bf16, &bf16, NULL, &f32, 0, false},
    {QG_INSTRUCTION_16_BIT, &fp16, &fp16, NULL, &f32, 0, false},
    {QG_INSTRUCTION_FP8, &e4m3, &e4m3, NULL, &modest_f32, 0, true},
    {QG_INSTRUCTION_FP8, &e5m2, &e5m2, NULL, &modest_f32, 0, true},
    {QG_INSTRUCTION_FP8, &e5m2, &e4m3, NULL, &f32, 0, false},
    {QG_INSTRUCTION_FP8_FAMILY, &e4m3, &e2m1, &e8m0, &f32, 32, false},
    {QG_INSTRUCTION_BLOCK_FP4, &e2m1, &e2m1, &e4m3, &f32, 16, false},
    {QG_INSTRUCTION_BLOCK_FP4, &e2m1, &e2m1, &e8m0, &f32, 32, false},
    {QG_INSTRUCTION_FP16_RESULT, &fp16, &fp16, NULL, &fp16, 0, false},
    {QG_INSTRUCTION_FP8_TO_FP16, &e4m3, &e4m3, NULL, &fp16, 0, true},
};

/* Exponents lie within `spread` of `centre`; one below the format's least makes a subnormal. */
typedef struct {
    uint64_t seed;
    int centre, spread;
    unsigned zeros_in_16;
    bool specials;
} drawing;

static float draw(drawing *from, const value_kind *kind)
{
    uint64_t bits = next_random(&from->seed);
    float sign = bits >> 63 ? -1.0f : 1.0f;
    if (from->specials && kind->has_specials && bits % 499 == 0)
        return bits >> 62 & 1 || kind == &e8m0 || kind == &e4m3 ? NAN : sign * INFINITY;
    if ((bits >> 56 & 15) < from->zeros_in_16 && kind != &e8m0)
        return sign * 0.0f;
    int exponent = from->centre + (int)((bits >> 32 & 0xFFFF) % (2u * from->spread + 1)) - from->spread;
    int significand = (int)(bits >> 8) & ((1 << kind->mantissa_bits) - 1);
    if (exponent >= kind->min_exponent || kind == &e8m0)
        significand |= 1 << kind->mantissa_bits;
    exponent = qg_min(qg_max(exponent, kind->min_exponent), kind->max_exponent);
    return sign * ldexpf((float)significand, exponent - kind->mantissa_bits);
}

typedef struct {
    float values[MOST_ROWS * MOST_DEPTH], scales[MOST_ROWS * SCALE_COLUMNS];
    qg_operand operand;
} side_data;

static void draw_side(drawing *from, const input_kind *input, const value_kind *kind, size_t rows,
                      size_t depth, side_data *side)
{
    bool transposed = next_random(&from->seed) & 1;
    side->operand = (qg_operand){side->values,
                                 rows,
                                 depth,
                                 transposed ? 1 : depth,
                                 transposed ? rows : 1,
                                 kind->min_exponent,
                                 input->scales ? side->scales : NULL,
                                 SCALE_COLUMNS,
                                 input->scale_block,
                                 input->scales ? input->scales->min_exponent : 0};
    for (size_t i = 0; i < rows * SCALE_COLUMNS && input->scales; i++)
        side->scales[i] = fabsf(draw(from, input->scales));
    int centre = from->centre;
    from->centre = input->scales ? 0 : centre;
    for (size_t i = 0; i < rows * depth; i++)
        side->values[i] = draw(from, kind);
    from->centre = centre;
}

static void multiply(qg_context *context, const qg_adder *adder, bool short_range, const qg_operand *left,
                     const qg_operand *right, bool accumulate, void *c)
{
    qg_panel *left_panel, *right_panel;
    assert_ok(context,
              qg_panel_create(context, adder, short_range, QG_LEFT, left->rows, left->depth, &left_panel));
    assert_ok(context, qg_panel_create(context, adder, short_range, QG_RIGHT, right->rows, right->depth,
                                       &right_panel));
    qg_panel_fill(left_panel, left);
    qg_panel_fill(right_panel, right);
    qg_panel_multiply(left_panel, right_panel, accumulate, c, right->rows);
    qg_panel_destroy(left_panel);
    qg_panel_destroy(right_panel);
}

static void check_round(qg_context *context, const char *label, const qg_adder *adder,
                        const input_kind *input, unsigned round)
{
    static const int centres[] = {0, 0, -68, 61, -8, 4}, spreads[] = {2, 12, 4, 3, 3, 130, 0};
    drawing from = {round * 977u + (uint64_t)adder->bits, centres[round % 6], spreads[round % 7],
                    round % 4 == 3 ? 14 : 1, round % 5 == 4};
    size_t m = 1 + next_random(&from.seed) % 9, n = 1 + next_random(&from.seed) % MOST_ROWS;
    size_t depth = 1 + next_random(&from.seed) % (round % 2 ? 40 : MOST_DEPTH);
    static side_data left, right;
    draw_side(&from, input, input->left, m, depth, &left);
    draw_side(&from, input, input->right, n, depth, &right);

    bool accumulate = round % 3 != 0;
    float start[MOST_ROWS * MOST_ROWS], expected[MOST_ROWS * MOST_ROWS], got[MOST_ROWS * MOST_ROWS];
    from.centre *= 2;
    for (size_t i = 0; i < m * n; i++) {
        start[i] = draw(&from, input->c);
        expected[i] =
            plain_chain(adder, &left.operand, i / n, &right.operand, i % n, accumulate ? start[i] : 0);
    }
    qg_isa best = context->isa;
    for (int isa = 0; isa <= (int)best; isa++) {
        char name[128];
        snprintf(name, sizeof name, "%s, instruction %d on %s, round %u, ISA %d", label, input->instruction,
                 input->left->name, round, isa);
        context->isa = (qg_isa)isa;
        memcpy(got, start, m * n * sizeof *got);
        multiply(context, adder, input->short_range, &left.operand, &right.operand, accumulate, got);
        assert_same_floats(name, got, expected, m * n);
    }
}

static void check_chip(qg_context *context, const char *spec)
{
    qg_chip chip;
    assert_ok(context, qg_chip_parse(context, spec, &chip));
    for (size_t i = 0; i < QG_LENGTH(input_kinds); i++) {
        qg_adder adder;
        qg_evidence evidence;
        if (!qg_chip_adder(&chip, input_kinds[i].instruction, &adder, &evidence) ||
            adder.kind == QG_ADDER_EXACT)
            continue;
        for (unsigned round = 0; round < 6 * 7; round++)
            check_round(context, spec, &adder, &input_kinds[i], round);
    }
}

static void every_chip_has_the_plain_bits(void **state)
{
    for (size_t i = 0; qg_chip_name(i); i++)
        check_chip(*state, qg_chip_name(i));
}

static void designed_adders_have_the_plain_bits(void **state)
{
    check_chip(*state, "b200:bits=14:result=23");
    check_chip(*state, "b200:bits=37:result=9:block=4");
    check_chip(*state, "b200:bits=23");
    check_chip(*state, "h100:bits=3");
}

static void integers_sum_exactly_and_wrap(void **state)
{
    qg_context *context = *state;
    enum { M = 6, N = 67, DEPTH = 131 };
    static float left[M * DEPTH], right[N * DEPTH];
    uint64_t seed = 1;
    for (size_t i = 0; i < QG_LENGTH(right); i++) {
        left[i % QG_LENGTH(left)] = (float)(next_random(&seed) % 256);
        right[i] = (float)(next_random(&seed) % 256) - 128;
    }
    uint32_t expected[M * N], got[M * N];
    for (size_t i = 0; i < QG_LENGTH(got); i++) {
        expected[i] = INT32_MAX;
        for (size_t k = 0; k < DEPTH; k++)
            expected[i] += (uint32_t)(int32_t)(left[i / N * DEPTH + k] * right[i % N * DEPTH + k]);
    }
    for (int isa = (int)context->isa; isa >= 0; isa--) {
        context->isa = (qg_isa)isa;
        for (size_t i = 0; i < QG_LENGTH(got); i++)
            got[i] = INT32_MAX;
        multiply(
            context, &(qg_adder){.kind = QG_ADDER_INTEGER}, false,
            &(qg_operand){.values = left, .rows = M, .depth = DEPTH, .row_stride = DEPTH, .depth_stride = 1},
            &(qg_operand){.values = right, .rows = N, .depth = DEPTH, .row_stride = DEPTH, .depth_stride = 1},
            true, got);
        assert_memory_equal(got, expected, sizeof got);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_chip_has_the_plain_bits),
        CONTEXT_TEST(designed_adders_have_the_plain_bits),
        CONTEXT_TEST(integers_sum_exactly_and_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
