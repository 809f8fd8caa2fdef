/* Elements by name. */
#include "quant/element.h"

#include "quant/variants.h"

#include <ctype.h>
#include <stdlib.h>

/* A float64 reaches the quantizer as a float32 rounded to odd, which needs two bits to spare. */
enum { MOST_MANTISSA_BITS = 21 };

qg_status qg_make_float_element(qg_context *context, int32_t exponent_bits, int32_t mantissa_bits,
                                qg_specials specials, qg_element *element)
{
    if (specials == QG_SPECIALS_IEEE && (exponent_bits < 2 || mantissa_bits < 1))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "specials=ieee needs 2 exponent bits and 1 mantissa bit");
    int32_t bits = 1 + exponent_bits + mantissa_bits, bias = (1 << (exponent_bits - 1)) - 1;
    *element = (qg_element){bits, exponent_bits, mantissa_bits, 1 - bias, specials, 0};
    qg_codec codec = qg_make_codec(*element, QG_OVERFLOW_SATURATE);
    int32_t top_exponent = codec.max_code >> mantissa_bits;
    if (top_exponent == 0 || top_exponent - bias > 127)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "with those specials e%dm%d has %s", exponent_bits,
                       mantissa_bits, top_exponent ? "values beyond float32" : "no normal values");
    element->max = qg_decode(&codec, codec.max_code);
    return QG_OK;
}

/* As the standard formats have it: none below 8 bits, NaN alone in e4m3, otherwise IEEE's where they fit. */
static qg_specials usual_specials(long exponent_bits, long mantissa_bits)
{
    if (exponent_bits + mantissa_bits < 7 || exponent_bits == 1)
        return QG_SPECIALS_NONE;
    return mantissa_bits == 0 || (exponent_bits == 4 && mantissa_bits == 3) ? QG_SPECIALS_NAN
                                                                            : QG_SPECIALS_IEEE;
}

/* Takes `prefix` and the digits after it from the text, or gives -1. */
static long take_number(const char **text, const char *prefix)
{
    size_t length = strlen(prefix);
    if (strncmp(*text, prefix, length) != 0 || !isdigit((unsigned char)(*text)[length]))
        return -1;
    char *end;
    long number = strtol(*text + length, &end, 10);
    *text = end;
    return number;
}

qg_status qg_element_parse(qg_context *context, const char *name, qg_element *element)
{
    static const char *const aliases[][2] = {{"f32", "e8m23"}, {"bf16", "e8m7"}, {"fp16", "e5m10"}};
    const char *rest = name;
    for (size_t i = 0; i < QG_LENGTH(aliases); i++)
        if (strcmp(name, aliases[i][0]) == 0)
            rest = aliases[i][1];

    long bits = take_number(&rest, "int");
    if (bits >= 2 && bits <= 8 && !*rest) {
        *element = (qg_element){
            .bits = (int32_t)bits, .mantissa_bits = (int32_t)bits - 1, .max = (float)((1 << (bits - 1)) - 1)};
        return QG_OK;
    }
    long exponent_bits = take_number(&rest, "e"), mantissa_bits = take_number(&rest, "m");
    if (bits >= 0 || exponent_bits < 0 || mantissa_bits < 0 || *rest)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "unknown format '%s': use f32, bf16, fp16, an eXmY such as e4m3, int2 to int8, nvfp4, "
                       "mxfp8, mxfp6, mxfp4 or mxint8",
                       name);
    bool is_float32 = exponent_bits == 8 && mantissa_bits == 23;
    if (exponent_bits < 1 || exponent_bits > 8 || (mantissa_bits > MOST_MANTISSA_BITS && !is_float32))
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "format '%s': eXmY takes 1 to 8 exponent bits and 0 to %d mantissa bits", name,
                       MOST_MANTISSA_BITS);
    return qg_make_float_element(context, (int32_t)exponent_bits, (int32_t)mantissa_bits,
                                 usual_specials(exponent_bits, mantissa_bits), element);
}

size_t qg_code_size(const qg_element *element)
{
    return qg_divide_up((size_t)qg_storage_bits(element->bits), 8);
}
