/* The model of the GPU's exp2 against what an H100 gave. */
#include "attn/ex2.h"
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_period_has_the_recorded_digest),
        cmocka_unit_test(negative_and_extreme_inputs_have_the_recorded_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
