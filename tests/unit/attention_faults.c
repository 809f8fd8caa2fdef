/* Faults that users reported against real kernels. Where a recipe can express the cause, the symptom must
 * appear; the defaults must give the right value. */
#include "core/bits.h"
#include "tests/support/attention.h"

#include <math.h>

static double first_output(qg_context *context, const attention_test *test, const char *spec)
{
    qg_tensor real = real_of(context, test, spec, NULL, NULL, NULL);
    double value = value_at(&real, 0);
    qg_tensor_free(&real);
    return value;
}

/* One query. The last key's logit is 0 and its V is `hot_value`; the others' are `cold_logit` and 1. */
static attention_test one_hot_key(qg_context *context, size_t keys, size_t dim, double cold_logit,
                                  double hot_value)
{
    attention_test test = drawn_attention(context, (attention_extent){1, 1, keys, 1, 1, dim}, QG_BF16);
    transform_values(&test.q, 0, 0);
    transform_values(&test.k, 0, 0);
    transform_values(&test.v, 0, 1);
    set_value(&test.q, 0, 16);
    for (size_t key = 0; key + 1 < keys; key++)
        set_value(&test.k, key * dim, cold_logit * sqrt((double)dim) / 16);
    for (size_t channel = 0; channel < dim; channel++)
        set_value(&test.v, (keys - 1) * dim + channel, hot_value);
    return test;
}

/* vllm-project/vllm issue 23813 */
static void hoppers_adder_stalls_at_long_context(void **state)
{
    attention_test test = one_hot_key(*state, 131072, 4, 0, 1);
    assert_within(first_output(*state, &test, "fa3-e4m3"), 0.1, 0.1);
    assert_within(first_output(*state, &test, "vllm-e4m3"), 1, 1e-3);
    assert_within(first_output(*state, &test, "fa3-bf16"), 1, 1e-3);
    free_attention(&test);
}

/* Dao-AILab/flash-attention issue 2716 */
static void a_lagging_maximum_saturates_e4m3(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){2, 1, 129, 32, 2, 128}, QG_BF16);
    qg_attention_run faulty, sound;
    qg_tensor reference = reference_of(*state, &test, NULL);
    qg_tensor saturated = real_of(*state, &test, "fa4-e4m3:offset=8:threshold=4", NULL, NULL, &faulty);
    qg_tensor real = real_of(*state, &test, "fa4-e4m3", NULL, NULL, &sound);
    qg_metrics error = metrics_of(*state, &saturated, &reference);
    assert_true(faulty.weights.saturated > 0 && error.cosine < 0.99);
    assert_true(error.rmse > error_of(*state, &test, "fa4-e5m2:offset=8:threshold=4").rmse);
    assert_true(sound.weights.saturated == 0 && metrics_of(*state, &real, &reference).cosine > 0.99);
    free_tensors(&reference, &saturated, &real);
    free_attention(&test);
}

/* Dao-AILab/flash-attention pull 2731. The tail is 6.6 of e4m3's smallest steps, so it rounds up by 6%. */
static void a_small_offset_loses_the_tail(void **state)
{
    attention_test test = one_hot_key(*state, 1024, 128, -7 * 16 / sqrt(128), 0);
    assert_within(first_output(*state, &test, "fa4-e4m3:offset=4:threshold=4"), 0, 0);
    assert_within(first_output(*state, &test, "fa4-e4m3"), 0.049, 0.049 / 13);
    free_attention(&test);
}

/* ROCm/FlyDSL pull 1020. 4668 weights of 2^-13 hold 36.3% of the row. */
static void unscaled_weights_vanish_from_peaked_rows(void **state)
{
    attention_test test = one_hot_key(*state, 4669, 4, -13 * M_LN2, 1);
    assert_within(first_output(*state, &test, "fa4-e4m3:offset=0"), 0.637, 0.005);
    assert_within(first_output(*state, &test, "fa4-e4m3"), 1, 0.01);
    free_attention(&test);
}

/* flashinfer-ai/flashinfer pull 5020 */
static void underflow_biases_the_output_but_not_the_log_sum_exp(void **state)
{
    attention_test test = one_hot_key(*state, 2049, 4, -11 * M_LN2, -1);
    qg_attention_run run;
    qg_tensor exact_lse = {0}, reference = reference_of(*state, &test, &exact_lse);
    qg_tensor lse = {0}, biased = real_of(*state, &test, "vllm-e4m3:offset=0", NULL, &lse, &run);
    assert_within(value_at(&biased, 0), -0.5, 0.01);
    assert_within(value_at(&lse, 0), value_at(&exact_lse, 0), 512 * 0x1p-24); /* each partial sum adds 512 */
    assert_int_equal(run.weights.underflowed, 2048);
    assert_int_equal(run.weights.visible, 2049);
    assert_within(first_output(*state, &test, "vllm-e4m3"), value_at(&reference, 0), 0.01);
    free_tensors(&exact_lse, &reference, &lse, &biased);
    free_attention(&test);
}

/* ROCm/aiter pull 5642. V is the identity, so the output is P; the offset puts P's mean at 1 / 256, as
 * normalizing would. Steps of 2^-9 then leave 1 / (2 sqrt(12)) = 14.4%. */
static void normalized_weights_land_in_subnormals(void **state)
{
    enum { KEYS = 256 };
    attention_test test = drawn_attention(*state, (attention_extent){1, 8, KEYS, 1, 1, KEYS}, QG_BF16);
    transform_values(&test.q, 0.25, 0);
    transform_values(&test.v, 0, 0);
    for (size_t key = 0; key < KEYS; key++)
        set_value(&test.v, key * KEYS + key, 1);
    assert_within(error_of(*state, &test, "fa3-e4m3:tile=256:offset=-7").relative_norm, 0.144, 0.02);
    assert_within(error_of(*state, &test, "fa3-e4m3").relative_norm, 0, 0.035);
    free_attention(&test);
}

/* NVIDIA/cudnn-frontend pull 757. No recipe reads stale memory, so only the right value can be shown. */
static void a_row_with_no_key_gives_zeros(void **state)
{
    enum { QUERIES = 5, DIM = 32 };
    for (size_t keys = 0; keys <= 2; keys += 2) {
        attention_test test =
            drawn_attention(*state, (attention_extent){1, QUERIES, keys, 1, 1, DIM}, QG_BF16);
        for (size_t i = 0; qg_recipe_name(i); i++) {
            qg_recipe recipe = parsed_recipe(*state, qg_recipe_name(i), NULL);
            float stale[QUERIES * DIM], zeros[QUERIES * DIM] = {0};
            for (int fake = 0; fake < 2; fake++) {
                memset(stale, 0xFF, sizeof stale);
                qg_tensor output = {stale, QG_F32, .shape = test.q.shape}, lse = {0};
                qg_attention_options causal = {.causal = true};
                assert_ok(*state, fake ? qg_fake_attention(*state, &test.q, &test.k, &test.v, &recipe,
                                                           QG_BF16, &causal, &output, &lse)
                                       : qg_real_attention(*state, &test.q, &test.k, &test.v, &recipe,
                                                           &causal, &output, &lse, NULL));
                assert_same_floats(recipe.spec, stale, zeros, (QUERIES - keys) * DIM);
                assert_true(value_at(&lse, 0) == -INFINITY);
                qg_tensor_free(&lse);
            }
        }
        free_attention(&test);
    }
}

/* thu-ml/SageAttention pull 372 */
static void a_top_left_mask_hides_the_cache(void **state)
{
    attention_test test = one_hot_key(*state, 100, 4, -20, 5);
    test.options.causal = true;
    assert_within(first_output(*state, &test, "sage2"), 5, 0.01);
    test.options.top_left = true;
    assert_within(first_output(*state, &test, "sage2"), 1, 0.04);
    free_attention(&test);
}

/* Comfy-Org/ComfyUI pull 16035 */
static void a_shared_component_in_keys_needs_smoothing(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 16, 256, 1, 1, 64}, QG_BF16);
    transform_values(&test.k, 1, 30);
    qg_tensor before = {0};
    assert_ok(*state, qg_tensor_convert(*state, &test.k, QG_BF16, &before));
    double smoothed = error_of(*state, &test, "sage1").relative_norm;
    assert_within(smoothed, 0, 0.02);
    assert_true(error_of(*state, &test, "sage1:smooth=none").relative_norm > 4 * smoothed);
    assert_same_tensors(&test.k, &before);
    qg_tensor_free(&before);
    free_attention(&test);
}

/* thu-ml/SageAttention issue 93. A tile of 64 keys adds up to 131072. */
static void an_fp16_accumulator_overflows(void **state)
{
    attention_test test = one_hot_key(*state, 128, 4, 0, 1);
    transform_values(&test.v, 2048, 0);
    assert_true(isinf(first_output(*state, &test, "sage1")));
    assert_within(first_output(*state, &test, "sage1:accumulate=promoted"), 2048, 1e-2);
    assert_within(first_output(*state, &test, "sage2"), 2048, 2);
    free_attention(&test);
}

static bool decoding_has_prefills_bits(qg_context *context, const char *spec)
{
    enum { QUERIES = 128, KEYS = 320, DIM = 128 };
    attention_test test = drawn_attention(context, (attention_extent){1, QUERIES, KEYS, 1, 1, DIM}, QG_BF16);
    test.options.causal = true;
    /* Q's scale is then the same in both. */
    set_value(&test.q, QUERIES * DIM - 1, 6);
    qg_tensor prefill = real_of(context, &test, spec, NULL, NULL, NULL);
    attention_test last = test;
    last.q.data = (uint16_t *)test.q.data + (QUERIES - 1) * DIM;
    last.q.shape.sizes[1] = 1;
    qg_tensor decoded = real_of(context, &last, spec, NULL, NULL, NULL);
    qg_tensor same_row = {(float *)prefill.data + (QUERIES - 1) * DIM, QG_F32, .shape = decoded.shape};
    bool same = metrics_of(context, &decoded, &same_row).identical == 1;
    free_tensors(&prefill, &decoded);
    free_attention(&test);
    return same;
}

/* Dao-AILab/flash-attention pull 2595 */
static void a_cubic_on_unmasked_tiles_parts_decoding_from_prefill(void **state)
{
    assert_false(decoding_has_prefills_bits(*state, "fa4-bf16:poly=unmasked"));
    for (size_t i = 0; qg_recipe_name(i); i++)
        if (strstr(qg_recipe_name(i), "fa4") && !decoding_has_prefills_bits(*state, qg_recipe_name(i)))
            fail_msg("%s", qg_recipe_name(i));
}

/* thu-ml/SageAttention issue 388. Its cause is not known, and the kernel's arithmetic does not explain it. */
static void very_long_sequences_stay_accurate(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 4, 170000, 1, 1, 8}, QG_BF16);
    qg_tensor reference = reference_of(*state, &test, NULL),
              real = real_of(*state, &test, "sage2", "rtx5090", NULL, NULL);
    assert_true(metrics_of(*state, &real, &reference).cosine > 0.995);
    free_tensors(&reference, &real);
    free_attention(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(hoppers_adder_stalls_at_long_context),
        CONTEXT_TEST(a_lagging_maximum_saturates_e4m3),
        CONTEXT_TEST(a_small_offset_loses_the_tail),
        CONTEXT_TEST(unscaled_weights_vanish_from_peaked_rows),
        CONTEXT_TEST(underflow_biases_the_output_but_not_the_log_sum_exp),
        CONTEXT_TEST(normalized_weights_land_in_subnormals),
        CONTEXT_TEST(a_row_with_no_key_gives_zeros),
        CONTEXT_TEST(a_top_left_mask_hides_the_cache),
        CONTEXT_TEST(a_shared_component_in_keys_needs_smoothing),
        CONTEXT_TEST(an_fp16_accumulator_overflows),
        CONTEXT_TEST(a_cubic_on_unmasked_tiles_parts_decoding_from_prefill),
        CONTEXT_TEST(very_long_sequences_stay_accurate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
