#include "tests/support/properties.h"

#include "tests/support/files.h"

#include <string.h>

enum { LARGEST_READ = 1 << 16 };

static const char *refusal_violation(const qg_context *context)
{
    const char *message = qg_last_error(context);
    return *message && !strchr(message, '\n') ? NULL : "a refusal is one line";
}

static const char *entry_violation(qg_context *context, qg_source *source, size_t index)
{
    const qg_source_entry *entry = qg_source_entry_at(source, index);
    if (entry->shape.rank > QG_MAX_RANK || !entry->name || !entry->stored)
        return "an entry is complete";
    if (entry->skipped || qg_count(&entry->shape) > LARGEST_READ)
        return NULL;
    qg_tensor tensor;
    if (qg_source_read(context, source, index, &tensor) != QG_OK)
        return tensor.data ? "a failed read leaves no tensor" : refusal_violation(context);
    bool as_listed = tensor.type == entry->type && qg_same_shape(&tensor.shape, &entry->shape);
    qg_tensor_free(&tensor);
    return as_listed ? NULL : "a tensor has its entry's type and shape";
}

const char *source_violation(qg_context *context, const char *text, size_t *accepted)
{
    if (*text == '/' || strstr(text, ".."))
        return NULL;
    qg_source *source;
    if (qg_source_open(context, text, 1, 2, &source) != QG_OK)
        return source ? "a failed open leaves no source" : refusal_violation(context);
    ++*accepted;
    const char *violation = qg_source_count(source) ? NULL : "a source has an entry";
    for (size_t i = 0; i < qg_source_count(source) && !violation; i++)
        violation = entry_violation(context, source, i);
    qg_source_close(source);
    return violation;
}

static const char *format_violation(qg_context *context, const char *text, size_t *accepted)
{
    qg_format format, again;
    if (qg_format_parse(context, text, &format) != QG_OK)
        return refusal_violation(context);
    ++*accepted;
    bool same = qg_format_parse(context, format.spec, &again) == QG_OK &&
                strcmp(format.spec, again.spec) == 0 && format.element.bits == again.element.bits &&
                format.element.max == again.element.max && format.scale_type == again.scale_type &&
                format.block_rows == again.block_rows && format.block_columns == again.block_columns &&
                format.variant == again.variant;
    return same ? NULL : "a format's spec gives the same format";
}

static const char *chip_violation(qg_context *context, const char *text, size_t *accepted)
{
    qg_chip chip, again;
    if (qg_chip_parse(context, text, &chip) != QG_OK)
        return refusal_violation(context);
    ++*accepted;
    bool same = qg_chip_parse(context, chip.spec, &again) == QG_OK && chip.row == again.row &&
                chip.bits == again.bits && chip.block == again.block && chip.promote == again.promote;
    return same ? NULL : "a chip's spec gives the same chip";
}

const char *spec_violation(qg_context *context, const char *text, size_t *accepted)
{
    const char *violation = format_violation(context, text, accepted);
    return violation ? violation : chip_violation(context, text, accepted);
}

const char *const sample_sources[] = {"normal:4x8", "outliers:2x3x4:f32",    "student:7:fp16",
                                      "plain.npy",  "plain.safetensors:b:c", NULL};
const char *const sample_specs[] = {"e4m3:block=1x128",
                                    "nvfp4:global=1:like=torchao",
                                    "mxfp4:scale=rceil:rotate=32",
                                    "e3m4:round=away:overflow=ieee",
                                    "h100:bits=16:promote=64",
                                    NULL};

void write_sample_files(void)
{
    static const uint8_t bytes[64] = {0x38, 0x21, 0x40, 0x3F};
    static const int32_t sizes[] = {2, 32}, groups[32] = {1, 0, 1};
    write_npy("plain.npy", "'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), ", bytes, 24);
    write_npy("turned.npy", "'descr': '>f2', 'fortran_order': True, 'shape': (2, 1, 4), ", bytes, 16);
    WRITE_TENSORS("plain.safetensors", {"a", "BF16", "2,3", bytes, 12}, {"b:c", "F6_E2M3", "4", bytes, 3},
                  {"d", "F4", "3,2", bytes, 3}, {"e", "I64", "", bytes, 8});
    WRITE_TENSORS("nvfp4.safetensors", {"weight", "U8", "2,16", bytes, 32},
                  {"weight_scale", "F8_E4M3", "2,2", bytes, 4}, {"weight_scale_2", "F32", "", bytes, 4});
    WRITE_TENSORS("experts.safetensors", {"w", "F8_E4M3", "2,4,4", bytes, 32},
                  {"w_scale_inv", "F32", "2,2,2", bytes, 32});
    WRITE_TENSORS("int4.safetensors", {"weight_packed", "I32", "2,4", bytes, 32},
                  {"weight_scale", "F16", "2,2", bytes, 8}, {"weight_shape", "I32", "2", BYTES_OF(sizes)},
                  {"weight_zero_point", "I32", "1,2", bytes, 8},
                  {"weight_g_idx", "I32", "32", BYTES_OF(groups)});
}
