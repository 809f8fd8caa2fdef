/* The model of the GPU's exp2 against what an H100 gave. */
#include "attn/tile.h"
#include "tests/support/testing.h"

#include <math.h>

static void a_whole_period_has_the_recorded_digest(void **state)
{
    (void)state;
    uint64_t digest = 0;
    for (uint64_t i = 0; i < 1 << 23; i++)
        digest += (uint64_t)qg_bits(qg_ex2_approx((float)i * 0x1p-23f)) * (2 * i + 1) * 0x9E3779B97F4A7C15;
    assert_int_equal(digest, 0x3C3AA63F15520226);
}

static void negative_and_extreme_inputs_have_the_recorded_bits(void **state)
{
    (void)state;
    static const float cases[][2] = {{-0x1.01c260p-1f, 0x1.692d6ap-1f},
                                     {-0x1.4d357ep+3f, 0x1.8099f4p-11f},
                                     {-0x1.097cdap+0f, 0x1.f303c4p-2f},
                                     {-0x1.45e990p-3f, 0x1.ca86eep-1f},
                                     {-0x1.f9d578p+0f, 0x1.044f56p-2f},
                                     {-0x1.2d2912p-4f, 0x1.e68f68p-1f},
                                     {-0x1.ad8586p-1f, 0x1.1e3de8p-1f},
                                     {-0x1.273b8cp+0f, 0x1.cc66b0p-2f},
                                     {-0x1p-30f, 1},
                                     {-3, 0.125f},
                                     {-126.5f, 0},
                                     {-INFINITY, 0},
                                     {128, INFINITY},
                                     {NAN, NAN}};
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        float power = qg_ex2_approx(cases[i][0]);
        assert_same_floats("ex2", &power, &cases[i][1], 1);
    }
}

enum { KEYS = 64, BATCH = KEYS * QG_LANES };

/* Through the softmax of a tile, whose maximum stays at 0 and whose P is not rounded. */
static void assert_vectors_agree(qg_isa isa, const float inputs[BATCH])
{
    qg_attention_plan plan = {.kernel = {.max_domain = QG_MAX_OF_LOGITS, .threshold = INFINITY},
                              .log2_scale = 1};
    qg_query_lanes lanes = {0};
    float ones[KEYS], expected[BATCH];
    qg_lanes scores[KEYS];
    for (size_t lane = 0; lane < QG_LANES; lane++) {
        lanes.decode[lane] = 1;
        lanes.end[lane] = KEYS;
    }
    for (size_t key = 0; key < KEYS; key++)
        ones[key] = 1;
    for (size_t i = 0; i < BATCH; i++)
        expected[i] = qg_ex2_approx(inputs[i]);
    memcpy(scores, inputs, sizeof scores);
    qg_tile tile = {.plan = &plan, .keys = KEYS, .key_decodes = ones, .scores = scores};
    QG_CHOOSE_FOR_ISA(isa, qg_tile_steps)->weigh(&tile, &lanes);
    assert_memory_equal(scores, expected, sizeof scores);
}

static void vectors_have_the_bits_of_single_values(void **state)
{
    const qg_context *context = *state;
    float inputs[BATCH];
    for (qg_isa isa = QG_ISA_AVX2; isa <= context->isa; isa++) {
        for (int32_t first = 0; first < 1 << 23; first += BATCH) {
            for (int32_t i = 0; i < BATCH; i++)
                inputs[i] = (float)(first + i) * 0x1p-23f;
            assert_vectors_agree(isa, inputs);
        }
        /* Every sign and exponent: whole numbers, Inf and NaN, and then the same with low bits set. */
        for (uint32_t first = 0; first < 1 << 19; first += BATCH) {
            for (uint32_t i = first; i < first + BATCH; i++)
                inputs[i - first] = qg_float((int32_t)(i << 14 | (i >> 18) * (i * 0x9E3779B9 >> 18)));
            assert_vectors_agree(isa, inputs);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_period_has_the_recorded_digest),
        cmocka_unit_test(negative_and_extreme_inputs_have_the_recorded_bits),
        CONTEXT_TEST(vectors_have_the_bits_of_single_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
