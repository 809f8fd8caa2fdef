/* Number formats, and tensors quantized to them. docs/formats.md has the arithmetic. */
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
    int32_t mantissa_bits; /* for an integer, bits - 1 */
    /* Of the smallest normal value. An integer code counts in steps of 2^min_exponent. */
    int32_t min_exponent;
    qg_specials specials;
    float max; /* the largest finite value */
} qg_element;

/* "f32", "bf16", "fp16", "int2" to "int8", or a signed eXmY. The unsigned e8m0 is a qg_scale_type. */
QG_API qg_status qg_element_parse(qg_context *context, const char *name, qg_element *element);

typedef enum { QG_SCALE_NONE, QG_SCALE_F32, QG_SCALE_UE4M3, QG_SCALE_E8M0 } qg_scale_type;

/* How a block's largest magnitude becomes its scale. */
typedef enum {
    QG_RULE_NEAREST, /* amax / max, rounded to the scale's type */
    QG_RULE_FLOOR,   /* this and the next three give powers of two */
    QG_RULE_RCEIL,
    QG_RULE_CEIL,
    QG_RULE_EVEN,
    QG_RULE_FOUR_OVER_SIX, /* amax / 6 or amax / 4, whichever has the smaller error */
} qg_scale_rule;

typedef enum {
    QG_ROUND_EVEN,       /* nearest, ties to the even code */
    QG_ROUND_AWAY,       /* nearest, ties away from zero */
    QG_ROUND_TIES_ZERO,  /* nearest, ties toward zero */
    QG_ROUND_ZERO,       /* truncation */
    QG_ROUND_STOCHASTIC, /* a function of the format's seed and stream, and the element's index */
} qg_rounding;

/* What Inf, and a value that rounds past the largest one, become. */
typedef enum {
    QG_OVERFLOW_SATURATE, /* the largest value */
    QG_OVERFLOW_IEEE,     /* Inf, or failing that NaN, or failing that the largest value */
} qg_overflow;

enum { QG_WHOLE_AXIS = 0, QG_MAX_SPEC = 160 };

/* Make one with qg_format_parse(), then set `seed` and `stream`. */
typedef struct {
    char spec[QG_MAX_SPEC]; /* parsing this gives the same format */
    qg_element element;
    qg_scale_type scale_type;
    size_t block_rows, block_columns; /* the extent of one scale, or QG_WHOLE_AXIS */
    size_t rotation;                  /* the size of the Hadamard rotation along the last axis, or 0 */
    uint64_t seed;                    /* for the rotation's signs and for stochastic rounding */
    uint64_t stream;                  /* stochastic rounding only: give each operand its own */
    qg_scale_rule scale_rule;
    qg_rounding rounding;
    qg_overflow overflow;
    float given_encode, given_decode;     /* the tensor's scale if the spec fixes it; otherwise both 0 */
    const struct qg_variant_row *variant; /* the order of operations */
} qg_format;

/* Reads NAME[:KEY=VALUE]..., such as "e4m3:block=1x128". Seed and stream start at 0. */
QG_API qg_status qg_format_parse(qg_context *context, const char *spec, qg_format *format);

/* Codes and scales together, for a tensor of this shape. */
QG_API double qg_bits_per_element(const qg_format *format, const qg_shape *shape);

/* The format names and the keys, each from index 0; NULL after the last. */
QG_API const char *qg_format_name(size_t index);
QG_API const char *qg_format_description(size_t index);
QG_API const char *qg_format_key_name(size_t index);
QG_API const char *qg_format_key_description(size_t index);

/* One library's arithmetic for one family of formats. */
typedef struct {
    const char *name; /* the value of `like` */
    const char *spec; /* an example that selects it, such as "nvfp4:like=te" */
    const char *description;
    bool run_against_library; /* otherwise it follows the library's source */
} qg_variant;

/* From index 0; NULL after the last. A name comes once for each family. */
QG_API const qg_variant *qg_format_variant(size_t index);

/* With a rotation, the first two count rotated values. */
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
    /* [scale_rows, scale_columns] of float or of one-byte codes, by format.scale_type. Without scales it is
     * NULL, and the whole tensor is one block. */
    void *scales;
    size_t scale_rows, scale_columns;
    size_t block_rows, block_columns;   /* never 0; the last block along each axis may be short */
    float global_encode, global_decode; /* both 1 unless the format has a global scale */
    void (*release)(void *data);        /* for codes and scales; NULL in a view */
} qg_quantized;

/* Scales come from finite values only. NaN stays NaN if the element has one; otherwise it becomes the largest
 * value, or 0 in an integer. An output that has codes is reused, and must have the result's layout. */
QG_API qg_status qg_quantize(qg_context *context, const qg_tensor *input, const qg_format *format,
                             qg_quantized *output);

/* The same, and fills `counts` unless it is NULL. */
QG_API qg_status qg_quantize_and_count(qg_context *context, const qg_tensor *input, const qg_format *format,
                                       qg_quantized *output, qg_quantize_counts *counts);

/* Each value is rounded once to the output's type, so float64 is exact. The one exception is a `like` whose
 * library rounds scale * global_decode to float32 first: outputs narrower than float64 follow it. An output
 * that the call allocates is float32. */
QG_API qg_status qg_dequantize(qg_context *context, const qg_quantized *input, qg_tensor *output);

/* The bits of qg_quantize() then qg_dequantize(), without storing the codes. The output may be the input.
 * `counts` may be NULL. */
QG_API qg_status qg_fake_quantize(qg_context *context, const qg_tensor *input, const qg_format *format,
                                  qg_tensor *output, qg_quantize_counts *counts);

/* Codes and scales that are not initialized, and a global scale of 1. */
QG_API qg_status qg_quantized_create(qg_context *context, const qg_format *format, qg_shape shape,
                                     qg_memory memory, qg_quantized *quantized);

/* Codes and scales from elsewhere, laid out as in qg_quantized. */
typedef struct {
    qg_memory memory;
    void *codes, *scales;
    size_t code_bytes, scale_bytes;
    /* NVFP4 only. Give either or both: one left at 0 is the other's reciprocal, or 1. */
    float global_encode, global_decode;
} qg_quantized_parts;

/* Refuses parts whose sizes do not fit the format and shape. The view owns nothing. */
QG_API qg_status qg_quantized_view(qg_context *context, const qg_format *format, qg_shape shape,
                                   const qg_quantized_parts *parts, qg_quantized *view);

/* Copies within or between memories. `memory` places an output that the call allocates. */
QG_API qg_status qg_quantized_copy(qg_context *context, const qg_quantized *input, qg_memory memory,
                                   qg_quantized *output);

/* Releases what it owns, and zeroes it. */
QG_API void qg_quantized_free(qg_quantized *quantized);

/* The bytes of one unpacked code: 1 for elements of up to 8 bits, otherwise 2 or 4. */
QG_API size_t qg_code_size(const qg_element *element);

/* Writes qg_code_size() bytes for each element of a host tensor, with the code in the low bits. */
QG_API qg_status qg_unpack_codes(qg_context *context, const qg_quantized *input, void *codes);

/* The block scales of a host tensor as values, [scale_rows, scale_columns], without the global scale. A
 * format with no scales gives a single 1. An output that the call allocates is float32. */
QG_API qg_status qg_unpack_scales(qg_context *context, const qg_quantized *input, qg_tensor *scales);

/* The values of `count` codes or scales in host memory, stored as one row of a qg_quantized. */
QG_API void qg_decode_codes(const qg_element *element, const void *codes, size_t count, float *values);
QG_API void qg_decode_scales(qg_scale_type type, const void *scales, size_t count, float *values);

/* Between [rows, columns] bytes and [rows, (columns + 1) / 2], with the even column in the low half. */
QG_API void qg_pack_nibbles(const uint8_t *codes, size_t rows, size_t columns, uint8_t *packed);
QG_API void qg_unpack_nibbles(const uint8_t *packed, size_t rows, size_t columns, uint8_t *codes);

/* How kernels store one-byte scales: row-major, or in tiles of 128 or 8 rows by 4 columns. */
typedef enum { QG_LAYOUT_LINEAR, QG_LAYOUT_128X4, QG_LAYOUT_8X4 } qg_scale_layout;

/* Scales whose linear order is [batches, rows, heads, columns]. A tiled layout holds a matrix of rows by
 * columns for each batch and head, in that order, each padded to whole tiles. For one matrix, batches and
 * heads are 1. */
typedef struct {
    qg_scale_layout layout;
    size_t batches, rows, heads, columns;
} qg_scale_grid;

/* The size in the grid's layout, padding included. */
QG_API size_t qg_scale_grid_bytes(const qg_scale_grid *grid);

/* From linear order to the grid's layout, with zeros in the padding. Both are in host memory. */
QG_API void qg_swizzle_scales(const qg_scale_grid *grid, const uint8_t *linear, uint8_t *swizzled);

/* Back again. Returns how many padding bytes were not zero: kernels read them, and a NaN there spreads. */
QG_API size_t qg_unswizzle_scales(const qg_scale_grid *grid, const uint8_t *swizzled, uint8_t *linear);

/* Strides are in bytes. */
typedef struct {
    size_t sizes[7], strides[7];
} qg_scale_view;

/* The 128x4 layout as FP4 attention kernels take it: (32, 4, rest_m, 4, rest_k, heads, batch). */
QG_API qg_scale_view qg_attention_scale_view(const qg_scale_grid *grid);

#endif
