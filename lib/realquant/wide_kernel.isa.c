/* The aligned adder in float64 lanes, which hold any product with its scales: 16-bit inputs, Blackwell's FP8
 * and MX. */
#include "realquant/offset_sum.h"

typedef double lane;
typedef f64s lanes;
typedef int16_t exponent;
typedef i16s exponents;

#define KERNEL_NAME qg_wide_kernel
#define LANE_EPSILON DBL_EPSILON
#define splat_lanes splat_f64
#define multiply_add multiply_add_f64
#define max_exponents max_i16
#define open_step open_wide_step
#define close_step close_wide_step

QG_INLINE i32s fit_exponents(i32s found)
{
    return found;
}

QG_INLINE void store_exponents(exponent *to, i32s found)
{
    *(half_i16s *)to = __builtin_convertvector(found, half_i16s);
}

QG_INLINE void store_lanes(lane *to, const float *values, const f32s *scales, lane factor)
{
    UNROLLED_FOR (int lane_index = 0; lane_index < FLOAT_LANES; lane_index += DOUBLE_LANES) {
        lanes wide = load_f32_as_f64(values + lane_index);
        if (scales)
            wide *= load_f32_as_f64((const float *)scales + lane_index);
        *(lanes *)(to + lane_index) = wide * factor;
    }
}

QG_INLINE exponents first_top(const qg_adder *adder)
{
    return (int16_t)adder->floor + (exponents){0};
}

QG_INLINE exponents last_top(exponents top)
{
    return top;
}

#include "realquant/aligned_kernel.h"
