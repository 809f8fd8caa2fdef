#include "tests/support/tensors.h"

#include "fakequant/blas.h"

#include <cblas.h>
#include <math.h>

static void check_against_plain_sums(const qg_tensor *x, const qg_tensor *w, const qg_tensor *y)
{
    size_t k = qg_columns(&x->shape), n = qg_rows(&w->shape), count = qg_count(&y->shape);
    for (size_t i = count; i-- > 0; i -= qg_min_size(i, count / 500)) {
        long double sum = 0, size = 0;
        for (size_t j = 0; j < k; j++) {
            long double product = (long double)value_at(x, i / n * k + j) * value_at(w, i % n * k + j);
            sum += product;
            size += fabsl(product);
        }
        assert_within(value_at(y, i), (double)sum, (double)(k + 1) * 0x1p-53 * (double)size);
    }
}

static void ragged_products_are_right_on_any_team(void **state)
{
    qg_context *context = *state;
    const size_t sizes[][3] = {{1, 1, 1},      {3, 5, 7}, {131, 259, 300}, {1, 2100, 513},
                               {1030, 1, 257}, {2, 3, 0}, {9, 70, 2100},   {40, 3, 1024}};
    for (size_t i = 0; i < QG_LENGTH(sizes); i++) {
        qg_tensor x = drawn_tensor(context, QG_NORMAL, 0, (qg_type)(i % 4),
                                   (qg_shape){3, {2, sizes[i][0], sizes[i][2]}});
        qg_tensor w = drawn_tensor(context, QG_NORMAL, 1, i % 2 ? QG_F32 : QG_F64,
                                   qg_matrix_shape(sizes[i][1], sizes[i][2]));
        qg_tensor y = {0}, again = {0};
        assert_ok(context, qg_set_threads(context, 1));
        assert_ok(context, qg_reference_product(context, &x, &w, &y));
        assert_true(qg_same_shape(&y.shape, &(qg_shape){3, {2, sizes[i][0], sizes[i][1]}}));
        check_against_plain_sums(&x, &w, &y);
        assert_ok(context, qg_set_threads(context, 5));
        assert_ok(context, qg_reference_product(context, &x, &w, &again));
        assert_same_tensors(&again, &y);
        free_tensors(&x, &w, &y, &again);
    }
}

static void the_callers_blas_threads_are_restored(void **state)
{
    int threads = openblas_get_num_threads();
    float one = 1, product = 0;
    qg_tensor x = float_matrix(&one, 1, 1), y = float_matrix(&product, 1, 1);
    assert_ok(*state, qg_reference_product(*state, &x, &x, &y));
    assert_true(product == 1 && openblas_get_num_threads() == threads);
    int previous = qg_blas_begin(); /* as another context at work would */
    assert_ok(*state, qg_reference_product(*state, &x, &x, &y));
    assert_int_equal(openblas_get_num_threads(), 1);
    qg_blas_end(previous);
    assert_int_equal(openblas_get_num_threads(), threads);
}

static void the_fake_type_rounds_the_operands(void **state)
{
    float values[] = {1 + 0x1p-9f, 1 + 0x1p-20f};
    qg_tensor x = float_matrix(values, 1, 2), y = {0};
    qg_format format = parsed_format(*state, "f32");
    qg_quantized quantized = {0};
    assert_ok(*state, qg_quantize(*state, &x, &format, &quantized));
    const double first = 1 + 0x1p-8 + 0x1p-18, second = 1 + 0x1p-19 + 0x1p-40;
    const double expected[] = {
        [QG_F32] = first + second, [QG_F64] = first + second, [QG_BF16] = 2, [QG_FP16] = first + 1};
    for (qg_type type = QG_F32; type <= QG_FP16; type++) {
        assert_ok(*state, qg_fake_product(*state, &quantized, &quantized, type, &y));
        assert_true(value_at(&y, 0) == expected[type]);
    }
    qg_tensor_free(&y);
    qg_quantized_free(&quantized);
}

static void fake_is_the_product_of_the_dequantized_tensors(void **state)
{
    const char *specs[] = {"nvfp4:like=torchao", "e4m3:block=7x100", "int4:block=row", "mxfp6:rotate=8",
                           "bf16"};
    qg_tensor x = drawn_tensor(*state, QG_OUTLIERS, 0, QG_F32, qg_matrix_shape(150, 600));
    for (size_t i = 0; i < 4 * QG_LENGTH(specs); i++) {
        qg_format format = parsed_format(*state, specs[i / 4]);
        qg_quantized quantized = {0};
        qg_tensor values, expected = {0}, got = {0};
        assert_ok(*state, qg_quantize(*state, &x, &format, &quantized));
        assert_ok(*state, qg_tensor_create(*state, (qg_type)(i % 4), x.shape, &values));
        assert_ok(*state, qg_dequantize(*state, &quantized, &values));
        assert_ok(*state, qg_reference_product(*state, &values, &values, &expected));
        assert_ok(*state, qg_fake_product(*state, &quantized, &quantized, values.type, &got));
        assert_same_tensors(&got, &expected);
        free_tensors(&values, &expected, &got);
        qg_quantized_free(&quantized);
    }
    qg_tensor_free(&x);
}

static void shapes_are_checked(void **state)
{
    float values[6] = {0};
    qg_tensor x = float_matrix(values, 2, 3), w = float_matrix(values, 3, 2),
              none = float_matrix(values, 0, 3), y = {0};
    assert_fails(*state, qg_reference_product(*state, &x, &w, &y), QG_BAD_DATA, "X is 2x3 and W is 3x2");
    w.shape = (qg_shape){1, {3}};
    assert_fails(*state, qg_reference_product(*state, &x, &w, &y), QG_BAD_DATA, "W [N, K]");
    assert_ok(*state, qg_reference_product(*state, &none, &x, &y));
    assert_string_equal(qg_describe_shape(&y.shape).text, "0x2");
    qg_tensor_free(&y);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(ragged_products_are_right_on_any_team),
        CONTEXT_TEST(the_callers_blas_threads_are_restored),
        CONTEXT_TEST(the_fake_type_rounds_the_operands),
        CONTEXT_TEST(fake_is_the_product_of_the_dequantized_tensors),
        CONTEXT_TEST(shapes_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
