/* What the public calls hand to the CPU and to the GPU, once the arguments are checked and not empty. */
#ifndef QG_QUANT_ENGINES_H
#define QG_QUANT_ENGINES_H

#include "quant/quantizer.h"

/* The elements that the CPU works on at a time. */
enum { QG_RUN = 1024 };

QG_INLINE size_t qg_scale_size(qg_scale_type type)
{
    return type == QG_SCALE_NONE ? 0 : type == QG_SCALE_F32 ? sizeof(float) : 1;
}

QG_INTERNAL qg_status qg_check_format(qg_context *context, const qg_format *format, const qg_shape *shape);

/* Every field but the buffers. */
QG_INTERNAL qg_quantized qg_quantized_layout(const qg_format *format, qg_shape shape, qg_memory memory);

/* Follows the rule for outputs: allocates a zeroed one, checks any other and gives it the format. */
QG_INTERNAL qg_status qg_prepare_quantized(qg_context *context, const qg_format *format, qg_shape shape,
                                           qg_memory memory, qg_quantized *output);

/* One pass over `input`, into codes and scales, or else into values. */
typedef struct {
    qg_quantizer quantizer;
    const void *input;
    void *codes, *scales, *values;
    qg_type input_type, value_type;
} qg_quantize_job;

typedef struct {
    qg_grid grid;
    qg_codec codec;
    qg_decoding decoding;
    qg_scale_type scale_type;
    const void *codes, *scales;
    void *values;
    qg_type value_type;
} qg_dequantize_job;

/* The largest finite magnitude, as float32 bits. Here and below, the CPU reads its input through the rotator,
 * unless that is NULL. */
struct qg_rotator;
QG_INTERNAL int32_t qg_cpu_amax(qg_context *context, const qg_tensor *input,
                                const struct qg_rotator *rotator);
QG_INTERNAL qg_status qg_gpu_amax(qg_context *context, const qg_tensor *input, int32_t *amax);

/* These add to `counts`, unless it is NULL. */
QG_INTERNAL void qg_cpu_quantize(qg_context *context, const qg_quantize_job *job,
                                 const struct qg_rotator *rotator, qg_quantize_counts *counts);
QG_INTERNAL qg_status qg_gpu_quantize(qg_context *context, const qg_quantize_job *job,
                                      qg_quantize_counts *counts);

/* Into float32. NaN and Inf count as 0, and are added to `non_finite`. */
QG_INTERNAL qg_status qg_cpu_rotate(qg_context *context, const qg_format *format, const qg_tensor *input,
                                    qg_tensor *rotated, size_t *non_finite);
QG_INTERNAL qg_status qg_gpu_rotate(qg_context *context, const qg_format *format, const qg_tensor *input,
                                    qg_tensor *rotated, size_t *non_finite);

/* These leave a rotation in place. */
QG_INTERNAL void qg_cpu_dequantize(qg_context *context, const qg_dequantize_job *job);
QG_INTERNAL qg_status qg_gpu_dequantize(qg_context *context, const qg_dequantize_job *job);

/* These turn it back. The job's decoding is that of float64. */
QG_INTERNAL qg_status qg_cpu_dequantize_rotated(qg_context *context, const qg_format *format,
                                                const qg_dequantize_job *job);
QG_INTERNAL qg_status qg_gpu_dequantize_rotated(qg_context *context, const qg_format *format,
                                                const qg_dequantize_job *job);

#endif
