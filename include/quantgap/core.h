/* Contexts, statuses, tensors, random tensors and error metrics.
 *
 * Every call that can fail takes a context and returns a status; qg_last_error() then has one line that names
 * the cause. A context serves one calling thread at a time.
 *
 * Outputs: pass a zeroed struct and the call allocates it, in the memory where the inputs are. Pass one that
 * has data and the call writes there, in that tensor's type; its shape must be the result's. Free an output
 * whether or not the call succeeded. */
#ifndef QUANTGAP_CORE_H
#define QUANTGAP_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define QG_API extern "C" __attribute__((visibility("default")))
#else
#define QG_API __attribute__((visibility("default")))
#endif

typedef enum {
    QG_OK,
    QG_BAD_ARGUMENT, /* the request itself is wrong: an unknown name, key or value */
    QG_BAD_DATA,     /* the tensors or a file's contents do not fit the request */
    QG_UNSUPPORTED,  /* well formed, but this chip or this build cannot do it */
    QG_IO_ERROR,
    QG_OUT_OF_MEMORY,
    QG_GPU_ERROR,
} qg_status;

typedef enum { QG_DEVICE_AUTO, QG_DEVICE_CPU, QG_DEVICE_GPU } qg_device;

typedef struct qg_context qg_context;

QG_API const char *qg_version(void);

/* Uses every core and QG_DEVICE_AUTO. Returns NULL when out of memory. */
QG_API qg_context *qg_context_create(void);
QG_API void qg_context_destroy(qg_context *context);

/* The text of the latest failure. It stays valid until the next call with this context. */
QG_API const char *qg_last_error(const qg_context *context);

enum { QG_MAX_THREADS = 1024 };

/* 0 means one thread for each core. Results never depend on the count. */
QG_API qg_status qg_set_threads(qg_context *context, size_t threads);
QG_API size_t qg_threads(const qg_context *context);

/* Long calls report through `report`, from the calling thread, with 0 <= done <= total. NULL turns it off. */
typedef void qg_progress_function(void *user, size_t done, size_t total);
QG_API void qg_set_progress(qg_context *context, qg_progress_function *report, void *user);

/* Refuses a job that needs more host memory than the machine or the process's cgroup has left, saying how
 * much. Calls do this for what they allocate; a program may ask first. */
QG_API qg_status qg_require_memory(qg_context *context, double bytes);

typedef enum { QG_F32, QG_F64, QG_BF16, QG_FP16 } qg_type;
typedef enum { QG_HOST_MEMORY, QG_GPU_MEMORY } qg_memory;

QG_API size_t qg_type_size(qg_type type);
QG_API const char *qg_type_name(qg_type type); /* "f32", "f64", "bf16" or "fp16" */
QG_API qg_status qg_type_parse(qg_context *context, const char *name, qg_type *type);

enum { QG_MAX_RANK = 8 };

typedef struct {
    size_t rank;
    size_t sizes[QG_MAX_RANK];
} qg_shape;

/* Seen as a matrix, the last axis gives the columns and all others the rows. A scalar is 1 x 1. */
QG_API size_t qg_rows(const qg_shape *shape);
QG_API size_t qg_columns(const qg_shape *shape);
QG_API size_t qg_count(const qg_shape *shape);
QG_API qg_shape qg_matrix_shape(size_t rows, size_t columns);
QG_API bool qg_same_shape(const qg_shape *a, const qg_shape *b);

typedef struct {
    char text[QG_MAX_RANK * 21];
} qg_shape_text;

/* Such as "2x8x128". */
QG_API qg_shape_text qg_describe_shape(const qg_shape *shape);

/* A contiguous row-major array. To view your own memory, fill in data, type and shape and leave the rest 0.
 */
typedef struct {
    void *data;
    qg_type type;
    qg_shape shape;
    qg_memory memory;
    void (*release)(void *data); /* NULL in a view */
} qg_tensor;

/* Host memory, not initialized. A size that the machine cannot hold is refused, with the amount. */
QG_API qg_status qg_tensor_create(qg_context *context, qg_type type, qg_shape shape, qg_tensor *tensor);

/* Releases what the tensor owns, and zeroes it. */
QG_API void qg_tensor_free(qg_tensor *tensor);

/* Copies a host tensor, rounding each value once, to nearest even; too large a value becomes Inf.
 * `type` is the type of an output that the call allocates. */
QG_API qg_status qg_tensor_convert(qg_context *context, const qg_tensor *input, qg_type type,
                                   qg_tensor *output);

/* Exchanges two axes of a host tensor. The output has the input's type. */
QG_API qg_status qg_tensor_swap_axes(qg_context *context, const qg_tensor *input, size_t first, size_t second,
                                     qg_tensor *output);

typedef enum {
    QG_NORMAL,
    QG_UNIFORM,    /* -1 to 1 */
    QG_POSITIVE,   /* 0 to 1 */
    QG_OUTLIERS,   /* normal; one value in 1000 adds a normal of standard deviation 10 */
    QG_STUDENT,    /* Student's t with 4 degrees of freedom */
    QG_LOGNORMAL,  /* exp(normal) */
    QG_HALFNORMAL, /* |normal| */
} qg_distribution;

/* The names that qg_distribution_parse() takes, such as "normal", by qg_distribution; NULL after the last. */
QG_API const char *qg_distribution_name(size_t index);
QG_API qg_status qg_distribution_parse(qg_context *context, const char *name, qg_distribution *distribution);

/* A host tensor of float32 draws, rounded to the output's type. A draw depends only on the distribution, the
 * seed, the stream and its flat index, on any machine. Give each operand its own stream. */
QG_API qg_status qg_random_tensor(qg_context *context, qg_distribution distribution, uint64_t seed,
                                  uint64_t stream, qg_type type, qg_shape shape, qg_tensor *output);

/* How values differ from a baseline, with error = value - baseline. With no error, or no elements, errors are
 * 0, sqnr_db is Inf, and cosine, gain and identical are 1. With some error against an all-zero baseline,
 * sqnr_db is -Inf, relative_norm is Inf, and cosine and gain are 0. If every pair is left out, all are NaN.
 */
typedef struct {
    size_t count;      /* pairs measured */
    size_t non_finite; /* pairs left out: the value, the baseline or the reference is NaN or Inf */
    double max_abs, mean_abs;
    double std_abs;           /* the standard deviation of |error|, dividing by count */
    double mean_error;        /* with its sign */
    double max_rel, mean_rel; /* of |error| / max(|reference|, 1e-7) */
    double mse, rmse;
    double relative_norm; /* the error's 2-norm over the baseline's */
    double cosine;
    double sqnr_db;
    double gain;      /* the slope of the best line through the origin: value = gain * baseline */
    double identical; /* the share of pairs that are equal; -0 equals 0 */
} qg_metrics;

/* Measures tensors of one shape and any types, all on the host or all on the GPU, in one pass in float64.
 * `reference` is the divisor of the relative errors; NULL means the baseline. The bits of the result depend
 * on neither the device, the processor nor the thread count. */
QG_API qg_status qg_measure(qg_context *context, const qg_tensor *values, const qg_tensor *baseline,
                            const qg_tensor *reference, qg_metrics *metrics);

/* The same for each slice of host tensors that takes `width` consecutive indices along `axis`, such as each
 * head or each 64 positions. The last slice may be short: `metrics` has ceil(size / width) entries. */
QG_API qg_status qg_measure_slices(qg_context *context, const qg_tensor *values, const qg_tensor *baseline,
                                   const qg_tensor *reference, size_t axis, size_t width,
                                   qg_metrics *metrics);

#endif
