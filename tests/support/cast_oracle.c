#include "tests/support/cast_oracle.h"

#include <math.h>

static uint32_t sign_bit(const qg_element *element)
{
    return 1u << (element->bits - 1);
}

double oracle_step(const qg_element *element, uint32_t magnitude_code)
{
    if (element->exponent_bits == 0)
        return ldexp(magnitude_code, element->min_exponent);
    uint32_t binade = 1u << element->mantissa_bits, exponent = magnitude_code / binade;
    double fraction = (double)(magnitude_code % binade) / binade;
    return exponent ? ldexp(1 + fraction, (int)exponent - 1 + element->min_exponent)
                    : ldexp(fraction, element->min_exponent);
}

uint32_t oracle_top_code(const qg_element *element)
{
    const uint32_t special_codes[] = {
        [QG_SPECIALS_NAN] = 1, [QG_SPECIALS_IEEE] = 1u << element->mantissa_bits};
    return sign_bit(element) - 1 - special_codes[element->specials];
}

double oracle_decode(const qg_element *element, uint32_t code)
{
    uint32_t magnitude = code & (sign_bit(element) - 1), top = oracle_top_code(element);
    bool negative = code & sign_bit(element);
    if (element->exponent_bits == 0)
        return oracle_step(element, magnitude) - (negative ? oracle_step(element, sign_bit(element)) : 0);
    if (magnitude > top + (element->specials == QG_SPECIALS_IEEE))
        return NAN;
    double value = magnitude > top ? INFINITY : oracle_step(element, magnitude);
    return negative ? -value : value;
}

/* Among codes 0 to `limit`. */
static uint32_t nearest_code(const qg_format *format, double magnitude, uint32_t limit)
{
    const qg_element *element = &format->element;
    if (magnitude >= oracle_step(element, limit))
        return limit;
    uint32_t low = 0, high = limit;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        *(oracle_step(element, middle) <= magnitude ? &low : &high) = middle;
    }
    double midpoint = (oracle_step(element, low) + oracle_step(element, high)) / 2;
    if (format->rounding == QG_ROUND_ZERO || magnitude < midpoint)
        return low;
    if (magnitude > midpoint || format->rounding == QG_ROUND_AWAY)
        return high;
    return format->rounding == QG_ROUND_EVEN && low % 2 ? high : low;
}

uint32_t oracle_encode(const qg_format *format, double value)
{
    const qg_element *element = &format->element;
    uint32_t top = oracle_top_code(element), sign = signbit(value) ? sign_bit(element) : 0;
    if (element->exponent_bits == 0) {
        uint32_t magnitude = isnan(value) ? 0 : nearest_code(format, fabs(value), top + (sign != 0));
        return (sign ? 0 - magnitude : magnitude) & (2 * top + 1);
    }
    if (isnan(value) && element->specials == QG_SPECIALS_NONE)
        return top;
    if (isnan(value))
        return sign |
               (top + 1 + (element->specials == QG_SPECIALS_IEEE ? 1u << (element->mantissa_bits - 1) : 0));
    /* Truncation never takes a finite value to Inf. */
    bool overflows = format->overflow == QG_OVERFLOW_IEEE && element->specials != QG_SPECIALS_NONE &&
                     (format->rounding != QG_ROUND_ZERO || isinf(value));
    return sign | nearest_code(format, fabs(value), top + overflows);
}

double oracle_cast(const qg_format *format, double value)
{
    return oracle_decode(&format->element, oracle_encode(format, value));
}
