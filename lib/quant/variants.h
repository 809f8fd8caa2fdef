/* Each library's order of operations, as a row of data that the one quantizer reads.
 *
 * A is the tensor's largest magnitude and a the block's, M the element's largest value, G and D the global
 * encode and decode scales, and s the stored block scale. Every operation is float32 and rounds once. */
#ifndef QG_QUANT_VARIANTS_H
#define QG_QUANT_VARIANTS_H

#include "core/context.h"
#include "quantgap/quant.h"

typedef enum {
    QG_GLOBAL_ENCODE_FIRST, /* G = 2688 / A */
    QG_GLOBAL_DECODE_FIRST, /* D = A / 2688 */
    QG_GLOBAL_RECIPROCAL,   /* G = (1 / A) * 2688 */
} qg_global_form;

/* The scale before it is rounded to its type. */
typedef enum {
    QG_IDEAL_QUOTIENT,         /* (a / M) * G */
    QG_IDEAL_PRODUCT,          /* a * (G * (1 / M)) */
    QG_IDEAL_RECIPROCAL,       /* (a * (1 / M)) * G */
    QG_IDEAL_APPROXIMATE,      /* (a * rcp(M)) * G */
    QG_IDEAL_TWO_QUOTIENTS,    /* (a / M) / D */
    QG_IDEAL_ONE_QUOTIENT,     /* a / (M * D) */
    QG_IDEAL_INVERSE_OF_FACTOR /* 1 / (M / a) */
} qg_ideal_form;

/* What is rounded to the element. */
typedef enum {
    QG_FACTOR_DIVIDE,             /* x / (s * D) */
    QG_FACTOR_DIVIDE_BY_QUOTIENT, /* x / (s / G) */
    QG_FACTOR_RECIPROCAL,         /* x * (1 / (s * D)) */
    QG_FACTOR_APPROXIMATE,        /* x * rcp(s * rcp(G)) */
    QG_FACTOR_QUOTIENT,           /* x * (G / s) */
    QG_FACTOR_QUOTIENT_IN_BF16,   /* x * bf16(G / s) */
    QG_FACTOR_FROM_AMAX,          /* x * (M / a) */
} qg_factor_form;

/* How an element q is decoded into float32. */
typedef enum {
    QG_DECODE_ONCE,     /* q * s * D, rounded once */
    QG_DECODE_PRODUCT,  /* q * (s * D) */
    QG_DECODE_QUOTIENT, /* q * (s / G) */
} qg_decode_form;

typedef enum {
    QG_ZERO_KEEPS_SIGN,
    QG_ZERO_INPUT_IS_POSITIVE,
    QG_ZERO_INPUT_IS_NEGATIVE,
    QG_ZERO_CODE_IS_POSITIVE,
} qg_zero_sign;

#define QG_RULE_BIT(rule) (1u << (rule))

struct qg_variant_row {
    qg_variant about;
    const char *elements; /* the names of those it has */
    const char *block;    /* its default, or NULL for the format's */
    qg_scale_type scale_type;
    qg_scale_rule rule;   /* its default */
    unsigned other_rules; /* QG_RULE_BIT of each further one it has */
    qg_rounding rounding;
    qg_global_form global;
    qg_ideal_form ideal;
    qg_factor_form factor;
    qg_decode_form decode;
    qg_zero_sign zero_sign;
    float least_amax;         /* a is raised to this */
    float ignored_amax;       /* an a up to this counts as 0 */
    float least_scale;        /* a nonzero scale is raised to this */
    float zero_scale;         /* stored in place of 0 */
    float vanished_factor;    /* the multiplier when s is 0 but a is not */
    float even_threshold;     /* of scale=even, if it is not the element's own */
    bool full_range;          /* integers: M is max + 0.5, and codes reach -(max + 1) */
    bool power_of_two_blocks; /* M / a is rounded down to a power of two, unless the block is a row or all */
    bool lowest_scale_is_one; /* e8m0 code 0 multiplies by 1 */
    bool absolute_error;      /* 4over6 compares absolute errors, not squared ones */
    bool no_headroom;         /* 4over6 keeps 2688 in G, not 1536 */
    bool observes_bf16;       /* 1 / A, G and a / M are each rounded to bf16 */
    bool no_global;           /* G is 1 unless it is given */
};

/* The row of `like`, which is NULL for the default, for a format whose element and scale type are set. */
qg_status qg_find_variant(qg_context *context, const char *like, const char *element_name,
                          qg_scale_type scale_type, const struct qg_variant_row **row);

qg_status qg_make_float_element(qg_context *context, int32_t exponent_bits, int32_t mantissa_bits,
                                qg_specials specials, qg_element *element);

#endif
