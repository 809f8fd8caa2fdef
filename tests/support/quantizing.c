#include "tests/support/quantizing.h"

#include "core/tensor.h"
#include "quant/engines.h"
#include "quant/rows.h"

#include <stdio.h>

qg_format format_of(qg_context *context, const char *spec, ...)
{
    char text[QG_MAX_SPEC];
    va_list arguments;
    va_start(arguments, spec);
    vsnprintf(text, sizeof text, spec, arguments);
    va_end(arguments);
    qg_format format;
    assert_ok(context, qg_format_parse(context, text, &format));
    return format;
}

const char *spec_to_test(size_t index)
{
    static const char *const keyed[] = {"e4m3:scale=none",
                                        "e5m2:scale=none:overflow=ieee",
                                        "int8:scale=none",
                                        "e3m0",
                                        "e1m1:block=row",
                                        "e8m10:round=away",
                                        "fp16:block=1x64",
                                        "e4m3:block=row",
                                        "e4m3:block=1x128",
                                        "e4m3:block=128x128",
                                        "e4m3:block=16x1",
                                        "e4m3:global=3",
                                        "int8:decode=0.01",
                                        "int8:block=1x48",
                                        "int4:block=3x7",
                                        "int4:block=1x8",
                                        "int3:block=1x1",
                                        "e2m1:block=2x1025",
                                        "int8:block=1x32:round=stochastic",
                                        "mxfp4:scale=rceil:round=zero",
                                        "mxfp8:scale=even:block=32x32",
                                        "mxint8:scale=ceil",
                                        "nvfp4:global=1",
                                        "nvfp4:block=16x16",
                                        "nvfp4:block=row",
                                        "nvfp4:scale=4over6",
                                        "nvfp4:scale=4over6:block=16x16:like=te",
                                        "nvfp4:round=stochastic",
                                        "nvfp4:rotate=16",
                                        "e4m3:rotate=2",
                                        "mxfp4:rotate=128",
                                        "int8:block=row:rotate=4096",
                                        "e4m3:block=1x128:like=te"};
    size_t names = 0, variants = 0;
    while (qg_format_name(names))
        names++;
    while (qg_format_variant(variants))
        variants++;
    if (index < names)
        return qg_format_name(index);
    if (index < names + variants)
        return qg_format_variant(index - names)->spec;
    return index < names + variants + QG_LENGTH(keyed) ? keyed[index - names - variants] : NULL;
}

qg_tensor awkward_tensor(qg_context *context, qg_type type, size_t rows, size_t columns)
{
    static const double row_sizes[] = {1, 0x1p-9, 64, 0x1p-22, 0.25},
                        specials[] = {NAN, INFINITY, -0.0, -INFINITY, -NAN};
    qg_tensor drawn = drawn_tensor(context, QG_NORMAL, columns, QG_BF16, qg_matrix_shape(rows, columns)),
              tensor = {0};
    assert_ok(context, qg_tensor_create(context, type, drawn.shape, &tensor));
    for (size_t i = 0; i < rows * columns; i++) {
        double value =
            i / 160 % 9 == 4 ? 0 : value_at(&drawn, i) * row_sizes[i / columns % QG_LENGTH(row_sizes)];
        set_value(&tensor, i, i % 101 == 50 ? specials[i / 101 % QG_LENGTH(specials)] : value);
    }
    qg_tensor_free(&drawn);
    return tensor;
}

qg_quantized quantized_as(qg_context *context, const char *spec, const qg_tensor *input)
{
    qg_format format = format_of(context, "%s", spec);
    qg_quantized quantized = {0};
    assert_ok(context, qg_quantize(context, input, &format, &quantized));
    return quantized;
}

qg_tensor faked_as(qg_context *context, const char *spec, const qg_tensor *input, qg_quantize_counts *counts)
{
    qg_format format = format_of(context, "%s", spec);
    qg_tensor faked = {0};
    assert_ok(context, qg_fake_quantize(context, input, &format, &faked, counts));
    return faked;
}

int32_t code_at(const qg_quantized *quantized, size_t row, size_t column)
{
    return qg_load_code((const char *)quantized->codes + row * quantized->row_bytes,
                        qg_storage_bits(quantized->format.element.bits), column);
}

float element_at(const qg_quantized *quantized, size_t row, size_t column)
{
    float element;
    qg_load_elements(quantized, row, column, 1, &element);
    return element;
}

float scale_at(const qg_quantized *quantized, size_t row, size_t column)
{
    float scale;
    qg_load_scales(quantized, row, column / quantized->block_columns, 1, &scale);
    return scale;
}

static void assert_same_bytes(const char *spec, const char *what, const void *got, const void *expected,
                              size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)got)[i] != ((const uint8_t *)expected)[i])
            fail_msg("%s: byte %zu of %zu in the %s is %#x, expected %#x", spec, i, size, what,
                     ((const uint8_t *)got)[i], ((const uint8_t *)expected)[i]);
}

/* Any NaN equals any NaN. */
static void assert_same_values(const char *spec, const qg_tensor *got, const qg_tensor *expected)
{
    size_t count = qg_count(&got->shape), size = qg_type_size(got->type);
    for (size_t i = 0; i < count; i++)
        if (memcmp((char *)got->data + i * size, (char *)expected->data + i * size, size) != 0 &&
            !(isnan(value_at(got, i)) && isnan(value_at(expected, i))))
            fail_msg("%s: %s value %zu of %s is %a, expected %a", spec, qg_type_name(got->type), i,
                     qg_describe_shape(&got->shape).text, value_at(got, i), value_at(expected, i));
}

quantizer_results run_quantizer(qg_context *context, const qg_format *format, const qg_tensor *input,
                                qg_memory memory, qg_type type)
{
    quantizer_results results = {0};
    qg_tensor placed = {0}, values = {0};
    qg_quantized quantized = {0};
    assert_ok(context, qg_tensor_copy(context, input, memory, &placed));
    assert_ok(context, (memory == QG_GPU_MEMORY ? qg_gpu_tensor_create
                                                : qg_tensor_create)(context, type, input->shape, &values));
    assert_ok(context, qg_fake_quantize(context, &placed, format, &values, &results.fake_counts));
    assert_ok(context, qg_tensor_copy(context, &values, QG_HOST_MEMORY, &results.faked));
    assert_ok(context, qg_quantize_and_count(context, &placed, format, &quantized, &results.counts));
    assert_ok(context, qg_quantized_copy(context, &quantized, QG_HOST_MEMORY, &results.quantized));
    qg_tensor_free(&values);
    assert_ok(context, (memory == QG_GPU_MEMORY ? qg_gpu_tensor_create
                                                : qg_tensor_create)(context, type, input->shape, &values));
    assert_ok(context, qg_dequantize(context, &quantized, &values));
    assert_ok(context, qg_tensor_copy(context, &values, QG_HOST_MEMORY, &results.dequantized));
    assert_same_values(format->spec, &results.faked, &results.dequantized);
    assert_same_bytes(format->spec, "fused counts", &results.fake_counts, &results.counts,
                      sizeof results.counts);
    qg_tensor_free(&placed);
    qg_tensor_free(&values);
    qg_quantized_free(&quantized);
    return results;
}

void assert_same_results(const quantizer_results *got, const quantizer_results *expected)
{
    const qg_quantized *a = &got->quantized, *b = &expected->quantized;
    const char *spec = a->format.spec;
    assert_true(a->global_encode == b->global_encode && a->global_decode == b->global_decode);
    assert_same_bytes(spec, "scales", a->scales, b->scales,
                      a->scale_rows * a->scale_columns * qg_scale_size(a->format.scale_type));
    assert_same_bytes(spec, "codes", a->codes, b->codes, qg_rows(&a->shape) * a->row_bytes);
    assert_same_bytes(spec, "counts", &got->counts, &expected->counts, sizeof got->counts);
    assert_same_values(spec, &got->faked, &expected->faked);
}

void free_results(quantizer_results *results)
{
    qg_quantized_free(&results->quantized);
    qg_tensor_free(&results->dequantized);
    qg_tensor_free(&results->faked);
}
