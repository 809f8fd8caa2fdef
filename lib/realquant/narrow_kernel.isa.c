/* The aligned adder in float32 lanes: up to 14 bits, on unscaled FP8, FP6 or FP4. Hopper's and Ada's FP8 run
 * here. */
#include "realquant/offset_sum.h"

typedef float lane;
typedef f32s lanes;
typedef int32_t lane_bits;
typedef int8_t exponent;
typedef i8s exponents;

#define KERNEL_NAME qg_narrow_kernel
#define SIGN_BIT INT32_MIN
#define splat_lanes splat_f32
#define splat_lane_bits splat_i32
#define multiply_add multiply_add_f32
#define max_exponents max_i8

/* Elements' exponents are from -14 to 15, so a sum under LEAST_SUM has a zero's in it. */
enum { ZERO_EXPONENT = -64, LARGEST_EXPONENT = 15, LEAST_SUM = -28 };

QG_INLINE i32s fit_exponents(i32s found)
{
    return min_i32(max_i32(found, splat_i32(ZERO_EXPONENT)), splat_i32(LARGEST_EXPONENT));
}

QG_INLINE void store_exponents(exponent *to, i32s found)
{
    *(quarter_i8s *)to = __builtin_convertvector(found, quarter_i8s);
}

QG_INLINE void store_lane_bits(lane_bits *to, i32s bits)
{
    *(i32s *)to = bits;
}

QG_INLINE void store_magnitudes(lane *to, const float *values, const f32s *scales)
{
    (void)scales;
    *(i32s *)to = *(const i32s *)values & INT32_MAX;
}

/* The floor cannot matter: c's exponent is above it, unless c is zero and a product's is. */
QG_INLINE exponents first_top(const qg_adder *adder)
{
    (void)adder;
    return INT8_MIN + (exponents){0};
}

QG_INLINE exponents last_top(exponents top)
{
    exponents all_zero = top < LEAST_SUM;
    return (top & ~all_zero) | (all_zero & INT8_MIN);
}

QG_INLINE void open_step(const qg_adder *adder, const exponent *tops, const float *c, lanes *offset,
                         lanes *sum)
{
    i32s start = *(const i32s *)c, magnitude = start & INT32_MAX;
    i32s top = max_i32(load_i8_as_i32(tops) + 127, max_i32(magnitude >> 23, splat_i32(1)));
    *offset = (lanes)(((u32s)top << 23) + (((uint32_t)(23 - adder->bits) << 23) + (1u << 22)));
    *sum = (lanes)((i32s)(*offset + (lanes)magnitude) ^ (start & INT32_MIN));
}

QG_INLINE void close_step(const qg_adder *adder, const lanes *offset, const lanes *sum, float *c)
{
    lanes result = *sum - (lanes)((i32s)*offset | ((i32s)*sum & INT32_MIN));
    *(i32s *)c = (i32s)result & -(1 << (23 - adder->result_bits));
}

#include "realquant/aligned_kernel.h"
