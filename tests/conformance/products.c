/* qg_real_product against what real chips gave, in every instruction set's kernels. */
#include "tests/support/recordings.h"

#include "core/context.h"
#include "realquant/chip.h"
#include "realquant/panel.h"

#include <stdio.h>
#include <stdlib.h>

static qg_quantized cast(qg_context *context, const char *element, const qg_tensor *values)
{
    char spec[64];
    snprintf(spec, sizeof spec, "%s:scale=none:overflow=ieee", element);
    qg_format format;
    qg_quantized codes = {0};
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_quantize(context, values, &format, &codes));
    return codes;
}

static void check_product(qg_context *context, const char *label, const char *chip, const qg_quantized *x,
                          const qg_quantized *w, qg_real_options options, const float *expected)
{
    assert_ok(context, qg_set_device(context, QG_DEVICE_CPU));
    assert_ok(context, qg_chip_parse(context, chip, &options.chip));
    qg_isa best = context->isa;
    for (int isa = 0; isa <= (int)best; isa++) {
        context->isa = (qg_isa)isa;
        qg_tensor y = {0};
        assert_ok(context, qg_real_product(context, x, w, &options, &y, NULL));
        assert_same_floats(label, y.data, expected, qg_count(&y.shape));
        qg_tensor_free(&y);
    }
}

static qg_quantized read_cast(qg_context *context, hid_t group, const char *name,
                              const char *format_attribute)
{
    char *element = read_text_attribute(group, format_attribute);
    qg_tensor values = read_tensor(group, name);
    qg_quantized codes = cast(context, element, &values);
    qg_tensor_free(&values);
    free(element);
    return codes;
}

static void check_h100_case(void *context, hid_t group, const char *name)
{
    qg_quantized x = read_cast(context, group, "x", "x_format"),
                 w = read_cast(context, group, "w", "w_format");
    for (int fast = 0; fast < 2; fast++) {
        qg_tensor y = read_tensor(group, x.format.element.bits == 16 ? "y" : fast ? "y_fast" : "y_promoted");
        qg_real_options options = {.accumulation = fast ? QG_ACCUMULATE_FAST : QG_ACCUMULATE_PROMOTED};
        check_product(context, name, "h100", &x, &w, options, y.data);
        qg_tensor_free(&y);
    }
    qg_quantized_free(&x);
    qg_quantized_free(&w);
}

static void h100_products(void **state)
{
    hid_t file = open_recording("gemm_h100.h5");
    assert_true(for_each_group(file, check_h100_case, *state) >= 16);
    H5Fclose(file);
}

static qg_tensor rows_of(const qg_tensor *tensor, size_t first, size_t rows, size_t columns)
{
    return (qg_tensor){.data = (float *)tensor->data + first * columns,
                       .shape = qg_matrix_shape(rows, columns)};
}

/* A group is named CHIP_FORMAT. */
static void check_dot_products(void *context, hid_t group, const char *name)
{
    char *chip = strdup(name), *element = chip;
    strsep(&element, "_");
    qg_tensor xs = read_tensor(group, "x"), ws = read_tensor(group, "w");
    qg_tensor cs = read_tensor(group, "c"), ys = read_tensor(group, "y");
    for (size_t i = 0, k = qg_columns(&xs.shape); i < qg_rows(&xs.shape); i++) {
        qg_tensor x_row = rows_of(&xs, i, 1, k), w_row = rows_of(&ws, i, 1, k), c = rows_of(&cs, i, 1, 1);
        qg_quantized x = cast(context, element, &x_row), w = cast(context, element, &w_row);
        check_product(context, name, chip, &x, &w, (qg_real_options){.initial = &c}, (float *)ys.data + i);
        qg_quantized_free(&x);
        qg_quantized_free(&w);
    }
    qg_tensor *tensors[] = {&xs, &ws, &cs, &ys};
    for (size_t i = 0; i < QG_LENGTH(tensors); i++)
        qg_tensor_free(tensors[i]);
    free(chip);
}

static void single_instructions(void **state)
{
    hid_t file = open_recording("dot_products.h5");
    assert_true(for_each_group(file, check_dot_products, *state) >= 12);
    H5Fclose(file);
}

/* `codes` has one byte for each element, or two for 16-bit ones. */
static qg_quantized from_codes(qg_context *context, const char *spec, size_t rows, size_t k,
                               const void *codes, const uint8_t *scales)
{
    qg_format format;
    qg_quantized result = {0};
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context,
              qg_quantized_create(context, &format, qg_matrix_shape(rows, k), QG_HOST_MEMORY, &result));
    if (format.element.bits == 4)
        qg_pack_nibbles(codes, rows, k, result.codes);
    else
        memcpy(result.codes, codes, rows * result.row_bytes);
    if (result.scales && scales)
        memcpy(result.scales, scales, rows * result.scale_columns);
    return result;
}

static qg_quantized read_job(qg_context *context, hid_t group, const char *spec, const char *name,
                             const char *scales_name, size_t job)
{
    qg_shape shape, scales_shape = {0};
    uint8_t *codes = read_dataset(group, name, H5T_NATIVE_UINT8, &shape), *scales = NULL;
    if (H5Lexists(group, scales_name, H5P_DEFAULT) > 0)
        scales = read_dataset(group, scales_name, H5T_NATIVE_UINT8, &scales_shape);
    size_t rows = shape.sizes[1], k = shape.sizes[2];
    qg_quantized result = from_codes(context, spec, rows, k, codes + job * rows * k,
                                     scales ? scales + job * rows * scales_shape.sizes[2] : NULL);
    free(codes);
    free(scales);
    return result;
}

static void check_rtx_jobs(void *context, hid_t group, const char *name)
{
    const char *spec = strcmp(name, "e4m3") == 0 ? "e4m3:scale=none" : name;
    qg_tensor cs = read_tensor(group, "c"), ys = read_tensor(group, "y");
    for (size_t job = 0, m = ys.shape.sizes[1], n = ys.shape.sizes[2]; job < ys.shape.sizes[0]; job++) {
        qg_quantized x = read_job(context, group, spec, "x", "x_scales", job);
        qg_quantized w = read_job(context, group, spec, "w", "w_scales", job);
        qg_tensor c = rows_of(&cs, job * m, m, n);
        for (int b200 = 0; b200 < 2; b200++)
            check_product(context, name, b200 ? "b200" : "rtx5090", &x, &w, (qg_real_options){.initial = &c},
                          rows_of(&ys, job * m, m, n).data);
        qg_quantized_free(&x);
        qg_quantized_free(&w);
    }
    qg_tensor_free(&cs);
    qg_tensor_free(&ys);
}

static void rtx5070ti_products(void **state)
{
    hid_t file = open_recording("gemm_rtx5070ti.h5");
    assert_int_equal(for_each_group(file, check_rtx_jobs, *state), 3);
    H5Fclose(file);
}

typedef struct {
    uint32_t codes[64];
    size_t count;
} code_list;

static code_list next_codes(char **line)
{
    code_list list = {0};
    char *field = strsep(line, " ");
    while (field && *field != '-' && list.count < QG_LENGTH(list.codes))
        list.codes[list.count++] = (uint32_t)strtoul(strsep(&field, ","), NULL, 16);
    return list;
}

static qg_quantized vector_operand(qg_context *context, const char *spec, const code_list *codes,
                                   const code_list *scales)
{
    uint16_t halves[64];
    uint8_t bytes[64], scale_bytes[64];
    for (size_t i = 0; i < QG_LENGTH(bytes); i++) {
        halves[i] = (uint16_t)codes->codes[i];
        bytes[i] = (uint8_t)codes->codes[i];
        scale_bytes[i] = (uint8_t)scales->codes[i];
    }
    return from_codes(context, spec, 1, codes->count, strstr(spec, "16:") ? (void *)halves : bytes,
                      scale_bytes);
}

/* Unsigned operands, an accumulator of all 32 bits, and e8m0 scales for each 16 have no format, so these
 * vectors go to the adder itself. */
static uint32_t run_adder(qg_context *context, qg_instruction instruction, qg_operand operands[2], uint32_t c)
{
    qg_chip chip;
    qg_adder adder;
    qg_evidence evidence;
    qg_panel *panels[2];
    assert_ok(context, qg_chip_parse(context, "b200", &chip));
    assert_true(qg_chip_adder(&chip, instruction, &adder, &evidence));
    for (int side = 0; side < 2; side++) {
        operands[side].rows = operands[side].depth_stride = 1;
        assert_ok(context, qg_panel_create(context, &adder, false, (qg_side)side, 1, operands[side].depth,
                                           &panels[side]));
        qg_panel_fill(panels[side], &operands[side]);
    }
    qg_panel_multiply(panels[0], panels[1], true, &c, 1);
    qg_panel_destroy(panels[0]);
    qg_panel_destroy(panels[1]);
    return c;
}

static uint32_t run_raw_vector(qg_context *context, const char *kind, const code_list codes[2],
                               const code_list scales[2], uint32_t c)
{
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    bool is_fp4 = scales[0].count != 0;
    float values[2][64], factors[2][64];
    qg_operand operands[2];
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < codes[side].count; i++) {
            uint32_t code = codes[side].codes[i];
            float integer = (float)code - (kind[2 * side] == 's' && code > 127 ? 256.0f : 0.0f);
            values[side][i] = !is_fp4 ? integer : code & 8 ? -e2m1[code & 7] : e2m1[code & 7];
            factors[side][i] = qg_float((int32_t)(scales[side].codes[i] << 23));
        }
        operands[side] = (qg_operand){.values = values[side],
                                      .depth = codes[side].count,
                                      .scales = is_fp4 ? factors[side] : NULL,
                                      .scale_block = 16,
                                      .scale_min_exponent = -127};
    }
    return run_adder(context, is_fp4 ? QG_INSTRUCTION_BLOCK_FP4 : QG_INSTRUCTION_INT8, operands, c);
}

static void check_b200_vector(qg_context *context, char *line)
{
    const char *kind = strsep(&line, " ");
    code_list codes[2], scales[2];
    codes[0] = next_codes(&line), codes[1] = next_codes(&line);
    scales[0] = next_codes(&line), scales[1] = next_codes(&line);
    uint32_t c = next_codes(&line).codes[0], d = next_codes(&line).codes[0];
    if (kind[1] == '8' || (strcmp(kind, "mxfp4") == 0 && scales[0].count == 4)) {
        assert_int_equal(run_raw_vector(context, kind, codes, scales, c), d);
        return;
    }
    char spec[32];
    snprintf(spec, sizeof spec, scales[0].count ? "%s" : "%s:scale=none",
             strcmp(kind, "mx-e2m1") ? kind : "mxfp4");
    qg_quantized x = vector_operand(context, spec, &codes[0], &scales[0]);
    qg_quantized w = vector_operand(context, spec, &codes[1], &scales[1]);
    float initial = qg_float((int32_t)c), expected = qg_float((int32_t)d);
    qg_tensor start = {.data = &initial, .shape = qg_matrix_shape(1, 1)};
    check_product(context, kind, "b200", &x, &w, (qg_real_options){.initial = &start}, &expected);
    qg_quantized_free(&x);
    qg_quantized_free(&w);
}

static void b200_vectors(void **state)
{
    char *path = recording_path("b200_vectors.txt"), line[1024];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    size_t checked = 0;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, "tf32", 4) != 0) { /* quantgap has no tf32 */
            check_b200_vector(*state, line);
            checked++;
        }
    }
    assert_true(checked >= 31);
    fclose(file);
    free(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(h100_products),
        CONTEXT_TEST(single_instructions),
        CONTEXT_TEST(rtx5070ti_products),
        CONTEXT_TEST(b200_vectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
