/* Describing an array in GPU memory to Hopper's copy engine, TMA. Needs a build with CUDA. */
#ifndef QG_GPU_TENSOR_MAP_H
#define QG_GPU_TENSOR_MAP_H

#include "gpu/runtime.h"

typedef struct __attribute__((aligned(128))) {
    uint64_t opaque[16];
} qg_tensor_map;

/* An array of four axes, innermost first, that is copied in boxes of `box_rows` x `box_bytes`. */
typedef struct {
    const void *data;  /* aligned to 16 bytes */
    size_t sizes[4];   /* the first in bytes; what lies outside them is read as zeros */
    size_t strides[3]; /* of the outer axes, in bytes: multiples of 16 */
    size_t box_bytes;  /* 32, 64 or 128, which is also the width of the swizzle in shared memory */
    size_t box_rows;   /* along the second axis; at most 256 */
} qg_tiled_array;

QG_INTERNAL qg_status qg_encode_tensor_map(qg_context *context, const qg_tiled_array *array,
                                           qg_tensor_map *map);

#endif
