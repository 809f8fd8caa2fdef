/* A slow cast that shares nothing with the library's: it searches the list of a format's values. */
#ifndef QG_TESTS_CAST_ORACLE_H
#define QG_TESTS_CAST_ORACLE_H

#include "quantgap.h"

/* The value of a magnitude code, as if no code were special and the exponent had no upper limit. */
double oracle_step(const qg_element *element, uint32_t magnitude_code);

/* The magnitude code of the largest finite value. */
uint32_t oracle_top_code(const qg_element *element);

double oracle_decode(const qg_element *element, uint32_t code);

/* The code of `value`, for any rounding but stochastic. Integers reach -(max + 1). */
uint32_t oracle_encode(const qg_format *format, double value);

/* oracle_decode() of oracle_encode(). */
double oracle_cast(const qg_format *format, double value);

#endif
