/* Branch-free pieces of element arithmetic, for C and CUDA alike. */
#ifndef QG_CORE_BITS_H
#define QG_CORE_BITS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define QG_INLINE static __host__ __device__ __forceinline__
#define QG_INTERNAL extern "C" /* on functions that C and CUDA files share */
#else
#define QG_INLINE static inline __attribute__((always_inline, unused))
#define QG_INTERNAL
#endif

#define QG_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum { QG_INFINITY_BITS = 0x7F800000, QG_NAN_BITS = 0x7FC00000 };

QG_INLINE int32_t qg_bits(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

QG_INLINE float qg_float(int32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

QG_INLINE int64_t qg_double_bits(double value)
{
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

QG_INLINE double qg_double(int64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `condition` is 0 or 1. With a mask, gcc vectorizes what it would turn into a branch behind `?:`. */
QG_INLINE int32_t qg_select(int32_t condition, int32_t if_true, int32_t if_false)
{
#ifdef __CUDA_ARCH__
    return condition ? if_true : if_false;
#else
    return (if_true & -condition) | (if_false & (condition - 1));
#endif
}

QG_INLINE int32_t qg_max(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

QG_INLINE int32_t qg_min(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

QG_INLINE size_t qg_min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

QG_INLINE size_t qg_max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

QG_INLINE size_t qg_divide_up(size_t value, size_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

QG_INLINE size_t qg_round_up(size_t value, size_t multiple)
{
    return qg_divide_up(value, multiple) * multiple;
}

#endif
