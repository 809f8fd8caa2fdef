#include "io/encoding.h"

#include "quant/element.h"

#include <math.h>

static const qg_encoding encodings[] = {
    [QG_STORED_F64] = {"f64", "F64", QG_CODES_NATIVE, {.bits = 64}, QG_F64},
    [QG_STORED_F32] = {"f32", "F32", QG_CODES_NATIVE, {.bits = 32}, QG_F32},
    [QG_STORED_BF16] = {"bf16", "BF16", QG_CODES_NATIVE, {.bits = 16}, QG_BF16},
    [QG_STORED_FP16] = {"fp16", "F16", QG_CODES_NATIVE, {.bits = 16}, QG_FP16},
    [QG_STORED_E4M3] = {"e4m3", "F8_E4M3", QG_CODES_FLOAT, {8, 4, 3, -6, QG_SPECIALS_NAN, 448}, QG_F32},
    [QG_STORED_E5M2] = {"e5m2", "F8_E5M2", QG_CODES_FLOAT, {8, 5, 2, -14, QG_SPECIALS_IEEE, 57344}, QG_F32},
    [QG_STORED_E3M2] = {"e3m2", "F6_E3M2", QG_CODES_FLOAT, {6, 3, 2, -2, QG_SPECIALS_NONE, 28}, QG_F32},
    [QG_STORED_E2M3] = {"e2m3", "F6_E2M3", QG_CODES_FLOAT, {6, 2, 3, 0, QG_SPECIALS_NONE, 7.5f}, QG_F32},
    [QG_STORED_E2M1] = {"e2m1", "F4", QG_CODES_FLOAT, {4, 2, 1, 0, QG_SPECIALS_NONE, 6}, QG_F32},
    [QG_STORED_E8M0] = {"e8m0", "F8_E8M0", QG_CODES_E8M0, {.bits = 8}, QG_F32},
    [QG_STORED_INT8] = {"int8", "I8", QG_CODES_SIGNED, {.bits = 8}, QG_F32},
    [QG_STORED_INT4] = {"int4", NULL, QG_CODES_SIGNED, {.bits = 4}, QG_F32},
    [QG_STORED_EXCESS2] = {"int2", NULL, QG_CODES_EXCESS, {.bits = 2}, QG_F32},
    {"int3", NULL, QG_CODES_EXCESS, {.bits = 3}, QG_F32},
    {"int4", NULL, QG_CODES_EXCESS, {.bits = 4}, QG_F32},
    {"int5", NULL, QG_CODES_EXCESS, {.bits = 5}, QG_F32},
    {"int6", NULL, QG_CODES_EXCESS, {.bits = 6}, QG_F32},
    {"int7", NULL, QG_CODES_EXCESS, {.bits = 7}, QG_F32},
    [QG_STORED_EXCESS8] = {"int8", NULL, QG_CODES_EXCESS, {.bits = 8}, QG_F32},
    [QG_STORED_UINT8] = {"uint8", "U8", QG_CODES_UNSIGNED, {.bits = 8}, QG_F32},
    [QG_STORED_INT32] = {"int32", "I32", QG_CODES_OTHER, {.bits = 32}, QG_F32},
    [QG_STORED_INT64] = {"int64", "I64", QG_CODES_OTHER, {.bits = 64}, QG_F32},
    [QG_STORED_UNKNOWN] = {"unknown", NULL, QG_CODES_OTHER, {.bits = 0}, QG_F32},
    {"e4m3fnuz", "F8_E4M3FNUZ", QG_CODES_FNUZ, {8, 4, 3, -7, QG_SPECIALS_NONE, 240}, QG_F32},
    {"e5m2fnuz", "F8_E5M2FNUZ", QG_CODES_FNUZ, {8, 5, 2, -15, QG_SPECIALS_NONE, 57344}, QG_F32},
    {"bool", "BOOL", QG_CODES_OTHER, {.bits = 8}, QG_F32},
    {"int16", "I16", QG_CODES_OTHER, {.bits = 16}, QG_F32},
    {"uint16", "U16", QG_CODES_OTHER, {.bits = 16}, QG_F32},
    {"uint32", "U32", QG_CODES_OTHER, {.bits = 32}, QG_F32},
    {"uint64", "U64", QG_CODES_OTHER, {.bits = 64}, QG_F32},
    {"complex64", "C64", QG_CODES_OTHER, {.bits = 64}, QG_F32},
};

const qg_encoding *qg_encoding_of(qg_stored stored)
{
    return &encodings[stored];
}

const qg_encoding *qg_encoding_for_dtype(const char *dtype)
{
    for (size_t i = 0; i < QG_LENGTH(encodings); i++)
        if (encodings[i].dtype && strcmp(encodings[i].dtype, dtype) == 0)
            return &encodings[i];
    return &encodings[QG_STORED_UNKNOWN];
}

bool qg_is_floating(const qg_encoding *encoding)
{
    return encoding->kind <= QG_CODES_E8M0;
}

size_t qg_words_for(size_t count, const qg_encoding *encoding)
{
    return qg_divide_up(count * (size_t)encoding->element.bits, 32);
}

const char *qg_opaque_advice(size_t element_bytes)
{
    if (element_bytes == 1)
        return "its type is ambiguous, as ml_dtypes saves every 8, 6 and 4-bit type as a raw byte: save "
               "array.astype(numpy.float32), or use safetensors";
    if (element_bytes == 2)
        return "its type is ambiguous, two raw bytes such as ml_dtypes saves for bfloat16: save "
               "array.astype(numpy.float32), or use safetensors";
    return "not floating point";
}

qg_code_table qg_make_code_table(const qg_encoding *encoding)
{
    qg_code_table table = {.bits = encoding->element.bits};
    qg_codec codec = qg_make_codec(encoding->element, QG_OVERFLOW_SATURATE);
    int32_t half = 1 << (table.bits - 1);
    for (int32_t byte = 0; byte < 256; byte++) {
        int32_t code = byte % (2 * half);
        if (encoding->kind == QG_CODES_E8M0)
            table.values[byte] = qg_decode_e8m0(code);
        else if (qg_is_floating(encoding))
            table.values[byte] =
                encoding->kind == QG_CODES_FNUZ && code == half ? NAN : qg_decode(&codec, code);
        else if (encoding->kind == QG_CODES_UNSIGNED)
            table.values[byte] = (float)code;
        else
            table.values[byte] = (float)((encoding->kind == QG_CODES_SIGNED ? code ^ half : code) - half);
    }
    return table;
}

void qg_expand_codes(const qg_code_table *table, const uint8_t *restrict codes, size_t count,
                     float *restrict values)
{
    size_t done = 0, bits = (size_t)table->bits;
    if (bits == 8) {
        for (; done < count; done++)
            values[done] = table->values[codes[done]];
    } else if (bits == 4) {
        for (; done < count / 2 * 2; done += 2) {
            values[done] = table->values[codes[done / 2]];
            values[done + 1] = table->values[codes[done / 2] >> 4];
        }
    }
    for (; done < count; done++) {
        size_t first = done * bits, last = first + bits - 1;
        values[done] = table->values[(codes[first / 8] | codes[last / 8] << 8) >> first % 8 & 0xFF];
    }
}
