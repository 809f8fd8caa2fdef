/* Random bits as a function of seed, stream and index, for C and CUDA alike. */
#ifndef QG_CORE_RANDOM_H
#define QG_CORE_RANDOM_H

#include "core/bits.h"

typedef struct {
    uint32_t offset, mask;
} qg_random_key;

/* The finalizer of SplitMix64. */
QG_INLINE uint64_t qg_scramble(uint64_t word)
{
    word = (word ^ word >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    word = (word ^ word >> 27) * UINT64_C(0x94D049BB133111EB);
    return word ^ word >> 31;
}

/* Make the key once, outside the loop. */
QG_INLINE qg_random_key qg_random_key_for(uint64_t seed, uint64_t stream)
{
    const uint64_t golden = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t word = qg_scramble(qg_scramble(seed + golden) + stream * golden);
    qg_random_key key = {(uint32_t)word, (uint32_t)(word >> 32)};
    return key;
}

/* The 32 bits at index `first + step`. The index comes in two parts so that a loop over `step` needs only
 * 32-bit lanes. The shifts and multipliers are those of Chris Wellons's triple32 hash. */
QG_INLINE uint32_t qg_random_bits(qg_random_key key, uint64_t first, uint32_t step)
{
    uint32_t low = (uint32_t)first + step;
    uint32_t high = (uint32_t)(first >> 32) + (low < step);
    uint32_t bits = low + key.offset;
    bits = (bits ^ bits >> 17) * 0xED5AD4BBu;
    bits = (bits ^ bits >> 11 ^ (key.mask + high)) * 0xAC4C1B51u;
    bits = (bits ^ bits >> 15) * 0x31848BABu;
    return bits ^ bits >> 14;
}

#endif
