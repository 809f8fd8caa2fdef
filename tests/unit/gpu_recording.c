/* The models against what qg-probe recorded on a Hopper GPU, so that its bits are guarded without one. */
#include "tests/support/recordings.h"

#include <stdlib.h>
#include <string.h>

static const char recording[] = "data/h100/probe.h5";

static uint8_t scale_code(qg_scale_type type, float scale)
{
    for (int code = 0; code <= UINT8_MAX; code++) {
        float value;
        qg_decode_scales(type, &(uint8_t){(uint8_t)code}, 1, &value);
        if (value == scale)
            return (uint8_t)code;
    }
    fail_msg("%g is not a scale of its type", scale);
    return 0;
}

static void read_scales(hid_t group, const qg_quantized *operand)
{
    qg_tensor scales = read_tensor(group, "scales");
    assert_int_equal(qg_count(&scales.shape), operand->scale_rows * operand->scale_columns);
    for (size_t i = 0; i < qg_count(&scales.shape); i++) {
        float scale = ((const float *)scales.data)[i];
        if (operand->format.scale_type == QG_SCALE_F32)
            ((float *)operand->scales)[i] = scale;
        else
            ((uint8_t *)operand->scales)[i] = scale_code(operand->format.scale_type, scale);
    }
    qg_tensor_free(&scales);
}

/* From its codes, so that no quantizer takes part. */
static qg_quantized read_operand(qg_context *context, hid_t mode, const char *name)
{
    hid_t group = H5Gopen2(mode, name, H5P_DEFAULT);
    char *spec = read_text_attribute(group, "format");
    qg_format format;
    assert_ok(context, qg_format_parse(context, spec, &format));
    qg_shape shape;
    void *codes = read_dataset(group, "codes",
                               format.element.bits == 16 ? H5T_NATIVE_UINT16 : H5T_NATIVE_UINT8, &shape);
    qg_quantized operand = {0};
    assert_ok(context, qg_quantized_create(context, &format, shape, QG_HOST_MEMORY, &operand));
    if (format.element.bits == 4)
        qg_pack_nibbles(codes, qg_rows(&shape), qg_columns(&shape), operand.codes);
    else
        memcpy(operand.codes, codes, qg_rows(&shape) * operand.row_bytes);
    if (operand.scales)
        read_scales(group, &operand);
    operand.global_decode = (float)read_number_attribute(group, "global_decode");
    free(codes);
    free(spec);
    H5Gclose(group);
    return operand;
}

static void replay(void *user, hid_t mode, const char *name)
{
    qg_context *context = user;
    char *chip = read_text_attribute(mode, "chip"), *accumulate = read_text_attribute(mode, "accumulate");
    qg_real_options options = {.accumulation = strcmp(accumulate, "fast") == 0 ? QG_ACCUMULATE_FAST
                                                                               : QG_ACCUMULATE_PROMOTED};
    assert_ok(context, qg_chip_parse(context, chip, &options.chip));
    qg_quantized x = read_operand(context, mode, "x"), w = read_operand(context, mode, "w");
    qg_tensor recorded = read_tensor(mode, "real"), modelled = {0};
    assert_ok(context, qg_real_product(context, &x, &w, &options, &modelled, NULL));
    assert_true(qg_same_shape(&modelled.shape, &recorded.shape));
    assert_same_floats(name, modelled.data, recorded.data, qg_count(&recorded.shape));
    qg_tensor_free(&modelled);
    qg_tensor_free(&recorded);
    qg_quantized_free(&x);
    qg_quantized_free(&w);
    free(accumulate);
    free(chip);
}

static void the_model_has_the_bits_of_every_mode(void **state)
{
    assert_ok(*state, qg_set_device(*state, QG_DEVICE_CPU));
    hid_t file = H5Fopen(recording, H5F_ACC_RDONLY, H5P_DEFAULT);
    assert_true(file >= 0);
    size_t recorded = for_each_group(file, replay, *state);
    assert_non_null(qg_probe_mode_at(recorded - 1));
    assert_null(qg_probe_mode_at(recorded));
    H5Fclose(file);
}

static void probing_without_a_gpu_says_so(void **state)
{
    qg_context *context = *state;
    if (qg_gpu_find(context))
        skip();
    qg_probe_case probe = {.mode = qg_probe_mode_at(0), .m = 2, .n = 3, .k = 4};
    qg_probe_report report = {0};
    assert_fails(context, qg_local_chip(context, &probe.chip), QG_UNSUPPORTED, "no GPU");
    assert_fails(context, qg_probe(context, &probe, &report), QG_UNSUPPORTED, "no GPU");
    qg_probe_report_free(&report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(the_model_has_the_bits_of_every_mode),
                                       CONTEXT_TEST(probing_without_a_gpu_says_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
