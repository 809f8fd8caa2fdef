/* The GPU's codes, scales, counts and values are the CPU's. */
#include "tests/support/quantizing.h"

#include "gpu/runtime.h"

static void compare_devices(qg_context *context, const char *spec, const qg_tensor *input, qg_type type,
                            qg_memory memory)
{
    qg_format format = format_of(context, "%s", spec);
    format.seed = 7;
    if (format.rotation && qg_columns(&input->shape) % format.rotation)
        return;
    assert_ok(context, qg_set_device(context, QG_DEVICE_CPU));
    quantizer_results expected = run_quantizer(context, &format, input, QG_HOST_MEMORY, type);
    assert_ok(context, qg_set_device(context, QG_DEVICE_GPU));
    quantizer_results got = run_quantizer(context, &format, input, memory, type);
    assert_same_results(&got, &expected);
    free_results(&got);
    free_results(&expected);
}

static void every_format_type_and_shape(void **state)
{
    static const size_t shapes[][2] = {{1, 1},    {0, 16},  {37, 35},  {130, 256},
                                       {3, 2115}, {40, 72}, {19, 4096}};
    skip_without_gpu(*state);
    for (size_t i = 0; i < 4 * QG_LENGTH(shapes); i++) {
        qg_tensor input = awkward_tensor(*state, (qg_type)(i % 4), shapes[i / 4][0], shapes[i / 4][1]);
        for (size_t j = 0; spec_to_test(j); j++)
            compare_devices(*state, spec_to_test(j), &input, (qg_type)((i + i / 4) % 4), QG_GPU_MEMORY);
        qg_tensor_free(&input);
    }
}

static void values_of_every_size(void **state)
{
    skip_without_gpu(*state);
    uint64_t random = 1;
    float values[16 * 256];
    qg_tensor input = float_matrix(values, 16, 256);
    for (uint32_t top = 0; top < 256; top += top < 30 ? 3 : 45) {
        for (size_t i = 0; i < QG_LENGTH(values); i++) {
            uint32_t exponent = top - (uint32_t)(next_random(&random) % 4 + i / 256) % (top + 1);
            values[i] = qg_float((int32_t)(((uint32_t)next_random(&random) & 0x807FFFFF) | exponent << 23));
        }
        for (size_t j = 0; spec_to_test(j); j++)
            compare_devices(*state, spec_to_test(j), &input, top % 2 ? QG_F32 : QG_BF16, QG_GPU_MEMORY);
    }
}

static void host_tensors_go_to_the_gpu_on_request(void **state)
{
    skip_without_gpu(*state);
    qg_tensor input = awkward_tensor(*state, QG_BF16, 300, 4096);
    compare_devices(*state, "nvfp4:like=flashinfer", &input, QG_BF16, QG_HOST_MEMORY);
    compare_devices(*state, "e4m3:rotate=64", &input, QG_F32, QG_HOST_MEMORY);
    qg_tensor_free(&input);
}

static void indexes_pass_32_bits(void **state)
{
    skip_without_gpu(*state);
    const size_t rows = ((size_t)1 << 20) + 1, columns = 4096, last = rows * columns - 1;
    if (qg_gpu_find(*state)->memory_bytes < 4 * rows * columns)
        skip();
    qg_tensor tensor;
    qg_quantized quantized = {0};
    qg_format format = format_of(*state, "nvfp4:block=16x16");
    uint16_t marker = 0x4528; /* 2688 */
    assert_ok(*state, qg_gpu_tensor_create(*state, QG_BF16, qg_matrix_shape(rows, columns), &tensor));
    assert_ok(*state, qg_gpu_zero(*state, tensor.data, 2 * rows * columns));
    assert_ok(*state, qg_gpu_copy(*state, (uint16_t *)tensor.data + last, &marker, 2));
    assert_ok(*state, qg_quantize(*state, &tensor, &format, &quantized));
    assert_ok(*state, qg_gpu_zero(*state, tensor.data, 2 * rows * columns));
    assert_ok(*state, qg_dequantize(*state, &quantized, &tensor));
    assert_ok(*state, qg_gpu_copy(*state, &marker, (uint16_t *)tensor.data + last, 2));
    assert_int_equal(marker, 0x4528);
    qg_quantized_free(&quantized);
    qg_tensor_free(&tensor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_format_type_and_shape), CONTEXT_TEST(values_of_every_size),
        CONTEXT_TEST(host_tensors_go_to_the_gpu_on_request), CONTEXT_TEST(indexes_pass_32_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
