/* The aligned adder in float32 lanes: up to 14 bits, on unscaled FP8, FP6 or FP4. Hopper's and Ada's FP8 run
 * here. */
#include "realquant/offset_sum.h"

typedef float lane;
typedef f32s lanes;
typedef int8_t exponent;
typedef i8s exponents;

#define KERNEL_NAME qg_narrow_kernel
#define LANE_EPSILON FLT_EPSILON
#define splat_lanes splat_f32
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

QG_INLINE void store_lanes(lane *to, const float *values, const f32s *scales, lane factor)
{
    (void)scales;
    *(lanes *)to = *(const lanes *)values * factor;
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

QG_INLINE void open_step(const qg_adder *adder, const exponent *tops, i32s negatives, const float *c,
                         lanes *offset, lanes *sum)
{
    /* Bits that no cut keeps are dropped first, or the nudge could carry through them. */
    lanes start = (lanes)(*(const i32s *)c & -(1 << (23 - adder->bits)));
    i32s top = max_i32(load_i8_as_i32(tops) + 127, max_i32(((i32s)start & INT32_MAX) >> 23, splat_i32(1)));
    u32s bits = ((u32s)top << 23) + (((uint32_t)(23 - adder->bits) << 23) + (1u << 22));
    *offset = (lanes)bits;
    *sum =
        multiply_add(start, splat_lanes(1 + LANE_EPSILON), (lanes)(bits + (u32s)(negatives - (start < 0))));
}

QG_INLINE void close_step(const qg_adder *adder, const lanes *offset, const lanes *sum, float *c)
{
    *(i32s *)c = (i32s)(*sum - *offset) & -(1 << (23 - adder->result_bits));
}

#include "realquant/aligned_kernel.h"
