/* Every float32 through every named cast, and a tensor whose indexes pass 32 bits. */
#include "tests/support/cast_oracle.h"
#include "tests/support/quantizing.h"

#include "core/context.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { CHUNK = 1 << 16 };

/* The oracle is monotonic within a chunk of one sign, so equal answers at two ends settle all between. The
 * Inf that starts a chunk of NaN is split off like any other change. */
static void fill_expected(const qg_format *format, const float *inputs, size_t count, uint16_t *codes,
                          float *values)
{
    uint32_t code = oracle_encode(format, inputs[0]);
    if (code != oracle_encode(format, inputs[count - 1])) {
        fill_expected(format, inputs, count / 2, codes, values);
        fill_expected(format, inputs + count / 2, count / 2, codes + count / 2, values + count / 2);
        return;
    }
    float value = (float)oracle_decode(&format->element, code);
    for (size_t i = 0; i < count; i++) {
        codes[i] = (uint16_t)code;
        values[i] = value;
    }
}

typedef struct {
    float inputs[CHUNK], values[CHUNK], expected_values[CHUNK];
    uint16_t codes[CHUNK], expected_codes[CHUNK];
} chunk;

QG_CLONES static int32_t count_differences(const chunk *work, bool wide_codes)
{
    int32_t wrong = 0;
    for (size_t i = 0; i < CHUNK; i++) {
        float got = work->values[i], expected = work->expected_values[i];
        wrong += (qg_bits(got) != qg_bits(expected)) & ((got == got) | (expected == expected));
        wrong += (wide_codes ? work->codes[i] : ((const uint8_t *)work->codes)[i]) != work->expected_codes[i];
    }
    return wrong;
}

static size_t check_all_floats(const qg_format *format)
{
    size_t wrong = 0;
#pragma omp parallel reduction(+ : wrong)
    {
        qg_context *context = qg_context_create();
        context->threads = 1;
        chunk *work = malloc(sizeof *work);
        qg_tensor input = float_matrix(work->inputs, 1, CHUNK), output = float_matrix(work->values, 1, CHUNK);
        qg_quantized quantized = {0};
#pragma omp for schedule(dynamic, 64)
        for (uint32_t high = 0; high < 1 << 16; high++) {
            for (uint32_t low = 0; low < CHUNK; low++)
                work->inputs[low] = qg_float((int32_t)(high << 16 | low));
            fill_expected(format, work->inputs, CHUNK, work->expected_codes, work->expected_values);
            wrong += qg_quantize(context, &input, format, &quantized) ||
                     qg_unpack_codes(context, &quantized, work->codes) ||
                     qg_fake_quantize(context, &input, format, &output, NULL);
            wrong += (size_t)count_differences(work, format->element.bits > 8);
        }
        qg_quantized_free(&quantized);
        free(work);
        qg_context_destroy(context);
    }
    return wrong;
}

static void every_float_equals_the_oracle(void **state)
{
    static const char *const specs[] = {"e4m3",
                                        "e5m2",
                                        "e3m2",
                                        "e2m3",
                                        "e2m1",
                                        "int8",
                                        "int4",
                                        "bf16",
                                        "fp16",
                                        "e4m3:overflow=ieee",
                                        "e5m2:overflow=ieee",
                                        "e2m1:round=away",
                                        "e2m1:round=ties-zero",
                                        "e4m3:round=zero"};
    for (size_t i = 0; i < QG_LENGTH(specs); i++) {
        qg_format format = format_of(*state, "%s:scale=none", specs[i]);
        size_t wrong = check_all_floats(&format);
        if (wrong)
            fail_msg("%s: %zu codes and values differ", format.spec, wrong);
    }
}

/* vllm-project/vllm#5781. The input's untouched pages take no memory; the codes take 1 GiB. */
static void indexes_pass_31_bits(void **state)
{
    static const char *const specs[] = {"nvfp4", "int4:block=128x128"};
    const size_t columns = 4099, rows = ((size_t)1 << 31) / columns + 2, bytes = 2 * rows * columns;
    qg_tensor input = {.type = QG_BF16, .shape = qg_matrix_shape(rows, columns)};
    input.data =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(input.data != MAP_FAILED);
    set_value(&input, rows * columns - 1, -2688);
    for (size_t i = 0; i < QG_LENGTH(specs); i++) {
        qg_quantized got = quantized_as(*state, specs[i], &input);
        assert_true(element_at(&got, rows - 1, columns - 1) * scale_at(&got, rows - 1, columns - 1) == -2688);
        assert_true(code_at(&got, 0, columns - 1) == 0 && code_at(&got, rows - 2, columns - 1) == 0);
        qg_quantized_free(&got);
    }
    munmap(input.data, bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(every_float_equals_the_oracle),
                                       CONTEXT_TEST(indexes_pass_31_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
