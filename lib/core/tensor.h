/* Tensors inside the library: preparing outputs, and reading or writing runs of any type. */
#ifndef QG_CORE_TENSOR_H
#define QG_CORE_TENSOR_H

#include "core/context.h"

/* Refuses a rank above the limit, or a shape whose bytes would overflow size_t. */
QG_INTERNAL qg_status qg_check_shape(qg_context *context, const qg_shape *shape);

/* Refuses a caller's tensor that has no data, an unknown type or an impossible shape. */
QG_INTERNAL qg_status qg_check_tensor(qg_context *context, const qg_tensor *tensor);

/* The same, and it must be in host memory. */
QG_INTERNAL qg_status qg_check_host_tensor(qg_context *context, const qg_tensor *tensor);

/* The memory that a tensor with no data yet will take; 0 for one that has it. */
static inline double qg_absent_bytes(const qg_tensor *tensor)
{
    return tensor->data ? 0 : (double)qg_count(&tensor->shape) * (double)qg_type_size(tensor->type);
}

/* Checks an output that has data against the result's shape and memory. */
QG_INTERNAL qg_status qg_check_output(qg_context *context, const qg_tensor *output, qg_shape shape,
                                      qg_memory memory);

/* Follows the rule for outputs, in host memory: allocates a zeroed one as `type`, checks any other. */
QG_INTERNAL qg_status qg_prepare_host_output(qg_context *context, qg_type type, qg_shape shape,
                                             qg_tensor *output);

/* Elements [first, first + count) of a host tensor. Each value is rounded at most once, to nearest even. */
void qg_load_floats(const qg_tensor *tensor, size_t first, size_t count, float *values);
void qg_load_doubles(const qg_tensor *tensor, size_t first, size_t count, double *values);
void qg_store_floats(const qg_tensor *tensor, size_t first, size_t count, const float *values);
void qg_store_doubles(const qg_tensor *tensor, size_t first, size_t count, const double *values);

/* qg_tensor_swap_axes() for elements of any size, unchecked. `shape` is the input's. */
void qg_swap_axes(const qg_context *context, const void *input, void *output, const qg_shape *shape,
                  size_t element_bytes, size_t first, size_t second);

/* The elements of two host tensors of one shape whose bits differ as float32. All NaNs count as the same. */
size_t qg_count_different(const qg_tensor *a, const qg_tensor *b);

#endif
