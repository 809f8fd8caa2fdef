/* cuBLASLt's product y[m][n] = x[m][k] . w[n][k], by algorithms that add along K in one pass. */
#ifndef QG_REALQUANT_CUBLASLT_H
#define QG_REALQUANT_CUBLASLT_H

#include "core/context.h"

#include <cublasLt.h>

typedef enum {
    QG_LT_UNSCALED,
    QG_LT_BY_TENSOR,
    QG_LT_BY_ROW,
    QG_LT_BY_1X128,
    QG_LT_BY_128X128,
    QG_LT_BY_16_UE4M3, /* these two are Blackwell's, and have never been run on hardware */
    QG_LT_BY_32_E8M0,
} qg_lt_scaling;

typedef struct {
    size_t rows;
    cudaDataType type;
    qg_lt_scaling scaling;
} qg_lt_operand;

/* It has no padding bytes, so that it can be compared whole. */
typedef struct {
    qg_lt_operand x, w;
    size_t k, y_stride;
    cudaDataType y_type;
    int32_t fast_accumulation;
} qg_lt_problem;

/* How a call's bits compare with the model's. */
typedef enum { QG_LT_UNCHECKED, QG_LT_TRUSTED, QG_LT_DIFFERENT } qg_lt_standing;

enum { QG_LT_MOST_ALGORITHMS = 8 };

typedef struct {
    qg_lt_problem problem;
    qg_lt_standing standing; /* the caller settles an unchecked one */
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t x_layout, w_layout, y_layout;
    cublasLtMatmulHeuristicResult_t algorithms[QG_LT_MOST_ALGORITHMS];
    int algorithm_count; /* 0 if the library has none that will do */
} qg_lt_call;

/* The context keeps the latest calls. The result is valid until the next look-up. */
qg_status qg_lt_find(qg_context *context, const qg_lt_problem *problem, qg_lt_call **call);

/* All in GPU memory, aligned to 16 bytes. Integer products ignore alpha. */
typedef struct {
    const void *x, *w, *x_scales, *w_scales;
    float alpha;
    void *y;
} qg_lt_data;

qg_status qg_lt_run(qg_context *context, qg_lt_call *call, const qg_lt_data *data);

#endif
