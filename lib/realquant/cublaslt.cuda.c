/* cuBLASLt's matrices are column-major, so W is its transposed A, X its B, and y its D. */
#include "realquant/cublaslt.h"

#include "gpu/runtime.h"

#include <math.h>
#include <stdlib.h>

enum { KEPT_CALLS = 64, INTEGER_WORKSPACE = 32 << 20, TIMED_RUNS = 3 };

typedef struct {
    cublasLtHandle_t handle;
    void *workspace;
    qg_lt_call calls[KEPT_CALLS];
    size_t oldest;
} library;

static qg_status check(qg_context *context, cublasStatus_t status, const char *doing)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return QG_OK;
    return QG_FAIL(context, QG_GPU_ERROR, "cuBLASLt error while %s: %s", doing,
                   cublasLtGetStatusString(status));
}

static void forget(qg_lt_call *call)
{
    if (call->description)
        cublasLtMatmulDescDestroy(call->description);
    cublasLtMatrixLayout_t layouts[] = {call->x_layout, call->w_layout, call->y_layout};
    for (size_t i = 0; i < 3; i++)
        if (layouts[i])
            cublasLtMatrixLayoutDestroy(layouts[i]);
    *call = (qg_lt_call){0};
}

static void close_library(void *handles)
{
    library *opened = handles;
    for (size_t i = 0; i < KEPT_CALLS; i++)
        forget(&opened->calls[i]);
    qg_gpu_release(opened->workspace);
    cublasLtDestroy(opened->handle);
    free(opened);
}

static qg_status open_library(qg_context *context, library **opened)
{
    qg_gpu_attachment *slot = qg_gpu_blas_slot(context);
    if (!slot->handles) {
        library *made = qg_allocate(context, 1, sizeof *made);
        if (!made)
            return QG_OUT_OF_MEMORY;
        memset(made, 0, sizeof *made);
        cublasStatus_t status = cublasLtCreate(&made->handle);
        if (status != CUBLAS_STATUS_SUCCESS) {
            free(made);
            return check(context, status, "starting");
        }
        *slot = (qg_gpu_attachment){made, close_library};
    }
    *opened = slot->handles;
    return QG_OK;
}

static bool is_integer(const qg_lt_problem *problem)
{
    return problem->y_type == CUDA_R_32I;
}

#define SET(call, attribute, value)                                                                          \
    cublasLtMatmulDescSetAttribute((call)->description, CUBLASLT_MATMUL_DESC_##attribute, &(value),          \
                                   sizeof(value))

/* Each of these returns whether it failed. */
static bool point_at_scales(qg_lt_call *call, const void *x_scales, const void *w_scales)
{
    return call->problem.x.scaling != QG_LT_UNSCALED &&
           (SET(call, A_SCALE_POINTER, w_scales) || SET(call, B_SCALE_POINTER, x_scales));
}

/* The search wants scale pointers and does not follow them, so any aligned GPU memory serves. */
static bool describe(qg_lt_call *call, const void *no_scales_yet)
{
    static const int32_t modes[] = {[QG_LT_UNSCALED] = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                                    [QG_LT_BY_TENSOR] = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                                    [QG_LT_BY_ROW] = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                                    [QG_LT_BY_1X128] = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                                    [QG_LT_BY_128X128] = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
                                    [QG_LT_BY_16_UE4M3] = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3,
                                    [QG_LT_BY_32_E8M0] = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0};
    const qg_lt_problem *problem = &call->problem;
    const qg_lt_operand *x = &problem->x, *w = &problem->w;
    int32_t transposed = CUBLAS_OP_T;
    int8_t fast = (int8_t)problem->fast_accumulation;
    return cublasLtMatmulDescCreate(&call->description,
                                    is_integer(problem) ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                    is_integer(problem) ? CUDA_R_32I : CUDA_R_32F) ||
           SET(call, TRANSA, transposed) || SET(call, FAST_ACCUM, fast) ||
           SET(call, A_SCALE_MODE, modes[w->scaling]) || SET(call, B_SCALE_MODE, modes[x->scaling]) ||
           point_at_scales(call, no_scales_yet, no_scales_yet) ||
           cublasLtMatrixLayoutCreate(&call->w_layout, w->type, problem->k, w->rows, (int64_t)problem->k) ||
           cublasLtMatrixLayoutCreate(&call->x_layout, x->type, problem->k, x->rows, (int64_t)problem->k) ||
           cublasLtMatrixLayoutCreate(&call->y_layout, problem->y_type, w->rows, x->rows,
                                      (int64_t)problem->y_stride);
}

#define PREFER(preference, attribute, value)                                                                 \
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##attribute, &(value),             \
                                         sizeof(value))

/* Splitting K needs a workspace, so float products get none; their first choice is then as quick as any.
 * Integer sums are exact in any order, but there the first choice is often not the quickest. */
static bool search(const library *opened, qg_lt_call *call)
{
    bool integer = is_integer(&call->problem);
    uint64_t workspace = integer ? INTEGER_WORKSPACE : 0;
    uint32_t alignment = 16;
    cublasLtMatmulPreferenceOpaque_t storage, *preference = &storage;
    return cublasLtMatmulPreferenceInit(preference) || PREFER(preference, MAX_WORKSPACE_BYTES, workspace) ||
           PREFER(preference, MIN_ALIGNMENT_A_BYTES, alignment) ||
           PREFER(preference, MIN_ALIGNMENT_B_BYTES, alignment) ||
           PREFER(preference, MIN_ALIGNMENT_C_BYTES, alignment) ||
           PREFER(preference, MIN_ALIGNMENT_D_BYTES, alignment) ||
           cublasLtMatmulAlgoGetHeuristic(opened->handle, call->description, call->w_layout, call->x_layout,
                                          call->y_layout, call->y_layout, preference,
                                          integer ? QG_LT_MOST_ALGORITHMS : 1, call->algorithms,
                                          &call->algorithm_count);
}

static uint32_t configuration(const cublasLtMatmulAlgo_t *algorithm,
                              cublasLtMatmulAlgoConfigAttributes_t attribute)
{
    uint32_t value = 0;
    size_t written;
    cublasLtMatmulAlgoConfigGetAttribute(algorithm, attribute, &value, sizeof value, &written);
    return value;
}

/* For odd shapes Hopper is offered the kernels of older GPUs, whose instructions may take 8 products a step.
 * Its own kernels are those with an automatic number of stages. */
static bool has_known_bits(qg_context *context, const qg_lt_problem *problem,
                           const cublasLtMatmulAlgo_t *algorithm)
{
    uint64_t units = 0;
    size_t written;
    cublasLtMatmulAlgoCapGetAttribute(algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS, &units, sizeof units,
                                      &written);
    bool one_pass =
        configuration(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME) == CUBLASLT_REDUCTION_SCHEME_NONE;
    bool borrowed = qg_gpu_find(context)->compute_capability == 90 &&
                    configuration(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID) < CUBLASLT_MATMUL_STAGES_8xAUTO;
    return (units & CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK) &&
           (is_integer(problem) || (one_pass && !borrowed));
}

static void choose_algorithms(qg_context *context, const library *opened, qg_lt_call *call)
{
    int offered = describe(call, opened->workspace) || search(opened, call) ? 0 : call->algorithm_count;
    call->algorithm_count = 0;
    for (int i = 0; i < offered; i++)
        if (call->algorithms[i].state == CUBLAS_STATUS_SUCCESS &&
            has_known_bits(context, &call->problem, &call->algorithms[i].algo))
            call->algorithms[call->algorithm_count++] = call->algorithms[i];
}

qg_status qg_lt_find(qg_context *context, const qg_lt_problem *problem, qg_lt_call **call)
{
    library *opened;
    QG_TRY(open_library(context, &opened));
    if (!opened->workspace)
        QG_TRY(qg_gpu_allocate(context, INTEGER_WORKSPACE, &opened->workspace));
    for (*call = opened->calls; *call < opened->calls + KEPT_CALLS; ++*call)
        if (memcmp(&(*call)->problem, problem, sizeof *problem) == 0)
            return QG_OK;
    *call = &opened->calls[opened->oldest++ % KEPT_CALLS];
    forget(*call);
    (*call)->problem = *problem;
    choose_algorithms(context, opened, *call);
    return QG_OK;
}

static qg_status multiply(qg_context *context, const qg_lt_call *call, int algorithm, const qg_lt_data *data)
{
    const library *opened = qg_gpu_blas_slot(context)->handles;
    bool integer = is_integer(&call->problem);
    const int32_t one = 1, zero = 0; /* as a float too */
    return check(context,
                 cublasLtMatmul(opened->handle, call->description,
                                integer ? (const void *)&one : &data->alpha, data->w, call->w_layout, data->x,
                                call->x_layout, &zero, data->y, call->y_layout, data->y, call->y_layout,
                                &call->algorithms[algorithm].algo, integer ? opened->workspace : NULL,
                                integer ? INTEGER_WORKSPACE : 0, NULL),
                 "multiplying");
}

static qg_status keep_quickest(qg_context *context, qg_lt_call *call, const qg_lt_data *data)
{
    int quickest = 0;
    double least = INFINITY, seconds;
    for (int i = 0; i < call->algorithm_count; i++) {
        QG_TRY(multiply(context, call, i, data)); /* The first run loads the kernel. */
        QG_TRY(qg_gpu_start_timer(context));
        for (int run = 0; run < TIMED_RUNS; run++)
            QG_TRY(multiply(context, call, i, data));
        QG_TRY(qg_gpu_stop_timer(context, &seconds));
        if (seconds < least) {
            least = seconds;
            quickest = i;
        }
    }
    call->algorithms[0] = call->algorithms[quickest];
    call->algorithm_count = 1;
    return QG_OK;
}

qg_status qg_lt_run(qg_context *context, qg_lt_call *call, const qg_lt_data *data)
{
    if (point_at_scales(call, data->x_scales, data->w_scales))
        return check(context, CUBLAS_STATUS_INVALID_VALUE, "taking scales");
    if (call->algorithm_count > 1)
        QG_TRY(keep_quickest(context, call, data));
    return multiply(context, call, 0, data);
}
