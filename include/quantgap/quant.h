/* Number formats, and tensors quantized to them. */
#ifndef QUANTGAP_QUANT_H
#define QUANTGAP_QUANT_H

#include "quantgap/core.h"

typedef enum {
    QG_SPECIALS_NONE, /* every code is a number: e2m1, e2m3, e3m2, integers */
    QG_SPECIALS_NAN,  /* the largest magnitude code is NaN: e4m3 */
    QG_SPECIALS_IEEE, /* the largest exponent holds Inf and NaN: e5m2, fp16, bf16, f32 */
} qg_specials;

/* The encoding of one value: sign, exponent and mantissa, or two's complement if exponent_bits is 0. */
typedef struct {
    int32_t bits; /* all of them, the sign included */
    int32_t exponent_bits;
    int32_t mantissa_bits;
    int32_t
        min_exponent; /* of the smallest normal value; an integer code counts in steps of 2^min_exponent */
    qg_specials specials;
    float max; /* the largest finite value */
} qg_element;

typedef enum { QG_SCALE_NONE, QG_SCALE_F32, QG_SCALE_UE4M3, QG_SCALE_E8M0 } qg_scale_type;

enum { QG_WHOLE_AXIS = 0, QG_MAX_SPEC = 160 };

typedef struct {
    char spec[QG_MAX_SPEC]; /* parsing this gives the same format */
    qg_element element;
    qg_scale_type scale_type;
    size_t block_rows, block_columns; /* the extent of one scale, or QG_WHOLE_AXIS */
    size_t rotation;                  /* the size of the Hadamard rotation along the last axis, or 0 */
    uint64_t seed;                    /* for the rotation's signs and for stochastic rounding */
    uint64_t stream;                  /* stochastic rounding only: give each operand its own */
} qg_format;

/* Reads NAME[:KEY=VALUE]..., such as "e4m3:block=1x128". Seed and stream start at 0. */
QG_API qg_status qg_format_parse(qg_context *context, const char *spec, qg_format *format);

typedef struct {
    size_t saturated;  /* finite values beyond the largest one that their block can hold */
    size_t flushed;    /* nonzero values that became zero */
    size_t non_finite; /* NaN and Inf in the input */
} qg_quantize_counts;

/* The value at (row, column) is element(code) * scale(row / block_rows, column / block_columns) *
 * global_decode. With a rotation the codes hold the rotated tensor, and qg_dequantize() turns it back. */
typedef struct {
    qg_format format;
    qg_shape shape;
    qg_memory memory;
    /* Row-major. Codes of up to 4 bits share a byte, the even column in the low half; wider ones take 1, 2 or
     * 4 bytes each. Every row starts on a byte. */
    void *codes;
    size_t row_bytes;
    /* [scale_rows, scale_columns] of float or of one-byte codes, by format.scale_type; NULL for no scales. */
    void *scales;
    size_t scale_rows, scale_columns;
    size_t block_rows, block_columns;   /* never 0; the last block along each axis may be short */
    float global_encode, global_decode; /* both 1 unless the format has a global scale */
    void (*release)(void *data);        /* for codes and scales; NULL in a view */
} qg_quantized;

/* Scales come from finite values only. */
QG_API qg_status qg_quantize(qg_context *context, const qg_tensor *input, const qg_format *format,
                             qg_quantized *output);

/* An output that the call allocates is float32. */
QG_API qg_status qg_dequantize(qg_context *context, const qg_quantized *input, qg_tensor *output);

QG_API void qg_quantized_free(qg_quantized *quantized);

#endif
