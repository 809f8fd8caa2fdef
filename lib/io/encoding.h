/* How files store one element, and turning the narrow ones into floats. */
#ifndef QG_IO_ENCODING_H
#define QG_IO_ENCODING_H

#include "quantgap/quant.h"

typedef enum {
    QG_CODES_NATIVE, /* a qg_type */
    QG_CODES_FLOAT,
    QG_CODES_FNUZ, /* a float whose only special code is NaN, in the place of -0 */
    QG_CODES_E8M0,
    QG_CODES_SIGNED,
    QG_CODES_UNSIGNED,
    QG_CODES_EXCESS, /* an integer plus half its range */
    QG_CODES_OTHER,
} qg_code_kind;

typedef struct {
    const char *name;
    const char *dtype; /* in safetensors, or NULL */
    qg_code_kind kind;
    qg_element element; /* every kind has `bits` */
    qg_type type;       /* what reading gives */
} qg_encoding;

typedef enum {
    QG_STORED_F64,
    QG_STORED_F32,
    QG_STORED_BF16,
    QG_STORED_FP16,
    QG_STORED_E4M3,
    QG_STORED_E5M2,
    QG_STORED_E3M2,
    QG_STORED_E2M3,
    QG_STORED_E2M1,
    QG_STORED_E8M0,
    QG_STORED_INT8,
    QG_STORED_INT4,
    QG_STORED_EXCESS2, /* and the widths between */
    QG_STORED_EXCESS8 = QG_STORED_EXCESS2 + 6,
    QG_STORED_UINT8,
    QG_STORED_INT32,
    QG_STORED_INT64,
    QG_STORED_UNKNOWN,
} qg_stored;

const qg_encoding *qg_encoding_of(qg_stored stored);
const qg_encoding *qg_encoding_for_dtype(const char *dtype); /* QG_STORED_UNKNOWN, of 0 bits, for a new one */
bool qg_is_floating(const qg_encoding *encoding);

/* The 32-bit words that hold this many codes with no gaps. */
size_t qg_words_for(size_t count, const qg_encoding *encoding);

/* Why an array of opaque elements of this size is skipped, and what to do. */
const char *qg_opaque_advice(size_t element_bytes);

typedef struct {
    int bits;
    float values[256];
} qg_code_table;

/* For an encoding of up to 8 bits that is not QG_CODES_OTHER. Bits above the code's own are ignored. */
qg_code_table qg_make_code_table(const qg_encoding *encoding);

/* Codes of table->bits each, packed from the low bit of the first byte up. */
void qg_expand_codes(const qg_code_table *table, const uint8_t *codes, size_t count, float *values);

#endif
