/* Choosing a device, and keeping tensors in GPU memory between calls.
 *
 * A context uses the CUDA device that is current at its first use, which must stay current. It works on the
 * default stream, so wait for your own non-blocking streams first. */
#ifndef QUANTGAP_GPU_H
#define QUANTGAP_GPU_H

#include "quantgap/core.h"

/* Where calls on host tensors compute. QG_DEVICE_AUTO takes the GPU when there is one and the work repays the
 * copies. QG_DEVICE_GPU fails here if there is none. Tensors in GPU memory are always worked on there. */
QG_API qg_status qg_set_device(qg_context *context, qg_device device);

typedef struct {
    char name[256];
    int compute_capability; /* 90 for an H100 */
    int multiprocessors;
    size_t memory_bytes;
} qg_gpu_info;

/* The GPU that this context uses, or NULL if the machine or the build has none. */
QG_API const qg_gpu_info *qg_gpu_find(qg_context *context);

/* GPU memory, not initialized. */
QG_API qg_status qg_gpu_tensor_create(qg_context *context, qg_type type, qg_shape shape, qg_tensor *tensor);

/* Copies a tensor as it is, within or between memories. `memory` places an output that the call allocates. */
QG_API qg_status qg_tensor_copy(qg_context *context, const qg_tensor *input, qg_memory memory,
                                qg_tensor *output);

/* Calls whose outputs are in GPU memory may return early. This waits for them. */
QG_API qg_status qg_gpu_wait(qg_context *context);

#endif
