#include "tests/support/tensors.h"

#include "core/random.h"

#include <math.h>

enum { DRAWS = 1 << 19, DEVIATIONS = 5 };

static double normal_below(double x)
{
    return erfc(-x / sqrt(2)) / 2;
}

static double probability_below(qg_distribution distribution, double x)
{
    switch (distribution) {
    case QG_UNIFORM:
        return (x + 1) / 2;
    case QG_POSITIVE:
        return x;
    case QG_OUTLIERS:
        return 0.999 * normal_below(x) + 0.001 * normal_below(x / sqrt(101));
    case QG_STUDENT:
        return 0.5 + x * (x * x + 6) / (2 * pow(x * x + 4, 1.5));
    case QG_LOGNORMAL:
        return normal_below(log(x));
    case QG_HALFNORMAL:
        return erf(x / sqrt(2));
    default:
        return normal_below(x);
    }
}

static void assert_binomial(size_t hits, size_t trials, double probability)
{
    double mean = (double)trials * probability;
    assert_within((double)hits, mean, DEVIATIONS * sqrt(mean * (1 - probability)));
}

static void assert_evenly_filled(const size_t *bins, size_t count, size_t total)
{
    double expected = (double)total / (double)count, chi_squared = 0, freedom = (double)count - 1;
    for (size_t i = 0; i < count; i++)
        chi_squared += pow((double)bins[i] - expected, 2) / expected;
    assert_within(chi_squared, freedom, DEVIATIONS * sqrt(2 * freedom));
}

static void draws_follow_their_distributions(void **state)
{
    for (size_t d = 0; qg_distribution_name(d); d++) {
        qg_distribution distribution;
        assert_ok(*state, qg_distribution_parse(*state, qg_distribution_name(d), &distribution));
        qg_tensor draws = drawn_tensor(*state, distribution, 0, QG_F32, (qg_shape){1, {DRAWS}});
        size_t bins[256] = {0}, low_tail = 0, high_tail = 0;
        for (size_t i = 0; i < DRAWS; i++) {
            double p = probability_below(distribution, ((float *)draws.data)[i]);
            assert_true(p > 0 && p < 1);
            bins[(size_t)(p * 256)]++;
            low_tail += p < 2e-4;
            high_tail += p > 1 - 2e-4;
        }
        assert_evenly_filled(bins, 256, DRAWS);
        assert_binomial(low_tail, DRAWS, 2e-4);
        assert_binomial(high_tail, DRAWS, 2e-4);
        qg_tensor_free(&draws);
    }
}

static void assert_independent_normals(const float *a, const float *b, size_t count)
{
    size_t bins[256] = {0};
    for (size_t i = 0; i < count; i++)
        bins[(size_t)(16 * normal_below(a[i])) * 16 + (size_t)(16 * normal_below(b[i]))]++;
    assert_evenly_filled(bins, 256, count);
}

static void neighbours_streams_and_seeds_are_independent(void **state)
{
    qg_shape shape = {1, {DRAWS / 4}};
    qg_tensor first = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, shape);
    qg_tensor other = drawn_tensor(*state, QG_NORMAL, 1, QG_F32, shape);
    assert_independent_normals(first.data, other.data, DRAWS / 4);
    assert_ok(*state, qg_random_tensor(*state, QG_NORMAL, 1, 0, QG_F32, shape, &other));
    assert_independent_normals(first.data, other.data, DRAWS / 4);
    for (size_t lag = 1; lag <= 4096; lag *= 8)
        assert_independent_normals(first.data, (float *)first.data + lag, DRAWS / 4 - lag);
    qg_tensor_free(&first);
    qg_tensor_free(&other);
}

static void the_exponential_is_accurate(void **state)
{
    qg_tensor normal = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, (qg_shape){1, {10000}});
    qg_tensor lognormal = drawn_tensor(*state, QG_LOGNORMAL, 0, QG_F32, normal.shape);
    for (size_t i = 0; i < 10000; i++)
        assert_within(log(value_at(&lognormal, i)), value_at(&normal, i), 1e-6);
    qg_tensor_free(&normal);
    qg_tensor_free(&lognormal);
}

static void each_index_bit_flips_half_of_the_output_bits(void **state)
{
    (void)state;
    qg_random_key key = qg_random_key_for(0, 0);
    for (int in = 0; in < 40; in++) {
        size_t flips[32] = {0};
        for (uint64_t i = 0; i < 2048; i++) {
            uint64_t index = qg_scramble(i);
            uint32_t change =
                qg_random_bits(key, index, 0) ^ qg_random_bits(key, index ^ UINT64_C(1) << in, 0);
            for (int out = 0; out < 32; out++)
                flips[out] += change >> out & 1;
        }
        for (int out = 0; out < 32; out++)
            assert_binomial(flips[out], 2048, 0.5);
    }
    assert_int_equal(qg_random_bits(key, UINT32_MAX - 2, 7), qg_random_bits(key, UINT64_C(0x100000004), 0));
}

static void a_draw_depends_on_its_index_alone(void **state)
{
    qg_context *context = *state;
    for (size_t d = 0; qg_distribution_name(d); d++) {
        assert_ok(context, qg_set_threads(context, 3));
        qg_tensor whole = drawn_tensor(context, (qg_distribution)d, 5, QG_F32, qg_matrix_shape(7, 10001));
        assert_ok(context, qg_set_threads(context, 1));
        qg_tensor part = drawn_tensor(context, (qg_distribution)d, 5, QG_BF16, (qg_shape){1, {50003}});
        qg_tensor start = {.data = whole.data, .shape = part.shape}, rounded = {0};
        assert_ok(context, qg_tensor_convert(context, &start, QG_BF16, &rounded));
        assert_same_tensors(&part, &rounded);
        qg_tensor_free(&whole);
        qg_tensor_free(&part);
        qg_tensor_free(&rounded);
    }
}

/* Users' seeds must keep their meaning, on every processor and from one version to the next. */
static void draws_keep_their_bits(void **state)
{
    uint64_t digest = 0;
    for (qg_distribution distribution = QG_NORMAL; distribution <= QG_HALFNORMAL; distribution++) {
        qg_tensor draws = drawn_tensor(*state, distribution, 0, QG_F32, (qg_shape){1, {20000}});
        for (size_t i = 0; i < 20000; i++)
            digest = qg_scramble(digest + (uint32_t)qg_bits(((float *)draws.data)[i]));
        qg_tensor_free(&draws);
    }
    assert_int_equal(digest, 0xBC786DC78C6D7774);
}

static void empty_tensors_and_unknown_names(void **state)
{
    qg_tensor empty = drawn_tensor(*state, QG_NORMAL, 0, QG_BF16, qg_matrix_shape(0, 5));
    qg_distribution distribution;
    assert_fails(*state, qg_distribution_parse(*state, "gauss", &distribution), QG_BAD_ARGUMENT, "lognormal");
    qg_tensor_free(&empty);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(draws_follow_their_distributions),
        CONTEXT_TEST(neighbours_streams_and_seeds_are_independent),
        CONTEXT_TEST(the_exponential_is_accurate),
        cmocka_unit_test(each_index_bit_flips_half_of_the_output_bits),
        CONTEXT_TEST(a_draw_depends_on_its_index_alone),
        CONTEXT_TEST(draws_keep_their_bits),
        CONTEXT_TEST(empty_tensors_and_unknown_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
