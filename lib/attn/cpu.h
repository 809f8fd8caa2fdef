/* Attention on the CPU. Every tensor is in host memory, and the output is not empty. */
#ifndef QG_ATTN_CPU_H
#define QG_ATTN_CPU_H

#include "attn/device.h"

qg_status qg_cpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                     const qg_attention_tensors *tensors);

/* Adds to `counts`. */
qg_status qg_cpu_real_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                qg_weight_counts *counts);

/* Allocates Q, K and V as `type`, quantized by the plan and dequantized. */
qg_status qg_dequantize_operands(qg_context *context, const qg_attention_problem *problem,
                                 const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                 qg_type type, qg_tensor outputs[3]);

#endif
