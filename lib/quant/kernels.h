/* The CPU's inner loops, compiled for each instruction set. They work on runs that stay in the first-level
 * cache. Unless a comment says otherwise they read and write `count` rounded up to QG_STRIP elements. */
#ifndef QG_QUANT_KERNELS_H
#define QG_QUANT_KERNELS_H

#include "quant/engines.h"

enum {
    QG_STRIP = 64,
    QG_RUN_ROOM = QG_RUN + QG_STRIP, /* the length of a buffer: spreading overshoots */
    QG_ELEMENTS_FOR_A_THREAD = 1 << 15,
    QG_STREAMING_BYTES = 16 << 20, /* outputs from this size on bypass the caches */
};

/* gcc makes a memset of this size a string instruction, which is slow to start and waits for streaming
 * stores. */
QG_INLINE void qg_clear_strip(float *strip)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < QG_STRIP; i += 16)
        memset(strip + i, 0, 16 * sizeof *strip);
}

/* A number for each element of a run: element i has numbers[i >> shift]. The shift is 0, or at least 4. */
typedef struct {
    const float *numbers;
    unsigned shift;
} qg_by_element;

/* A run's inputs, each with its block's factor and multiplier. */
typedef struct {
    const float *inputs;
    qg_by_element factors, multipliers;
    size_t count;
    const uint32_t *random; /* zeros, unless rounding is stochastic */
    const char *ahead;      /* input to prefetch meanwhile */
    size_t ahead_size;      /* of one element there */
} qg_run;

/* Where values go: exactly `count` of them are written. */
typedef struct {
    void *values;
    qg_type type;
    float last;
    bool streaming;
} qg_sink;

typedef struct {
    /* Exactly `count` inputs as float32, padded with zeros: in `buffer`, or where they are. */
    const float *(*load)(const qg_quantizer *quantizer, const void *input, qg_type type, size_t count,
                         float *buffer);
    /* Over exactly `count` elements, any number of them. */
    int32_t (*amax)(const void *input, qg_type type, size_t count);
    /* Raises each magnitude to that of its input. */
    void (*raise)(const float *inputs, size_t count, float *magnitudes);
    /* For each block of `block` inputs, of which the last may be short. */
    void (*block_amax)(const float *inputs, size_t count, size_t block, size_t blocks, int32_t *amax);
    /* The blocks' arrays need room for a multiple of 16. */
    void (*block_scales)(const qg_scaling *scaling, const int32_t *amax, size_t blocks, float stretch,
                         float *scales);
    void (*block_factors)(const qg_scaling *scaling, const int32_t *amax, const float *scales, size_t blocks,
                          float *factors);
    void (*block_multipliers)(qg_decoding decoding, const float *scales, size_t blocks, float *multipliers);
    void (*store_scales)(qg_scale_type type, const float *scales, size_t blocks, void *stored);
    /* From a number for each block, for a run that starts `skipped` elements into the first. It may use
     * `buffer`. */
    qg_by_element (*spread)(const float *numbers, size_t block, size_t skipped, size_t count, float *buffer);
    /* Adds to the error of each block of 16. The run's multipliers are the candidate scales. */
    void (*add_errors)(const qg_quantizer *quantizer, const qg_run *run, float *errors);
    /* Stochastic rounding's bits for the elements from `first` on. */
    void (*draw)(qg_random_key key, size_t first, size_t count, uint32_t *random);
} qg_block_kernels;

typedef struct {
    /* Exactly `count` codes, packed. */
    void (*to_codes)(const qg_quantizer *quantizer, const qg_run *run, void *codes);
    void (*to_values)(const qg_quantizer *quantizer, const qg_run *run, const qg_sink *sink);
    void (*count)(const qg_quantizer *quantizer, const qg_run *run, qg_quantize_counts *counts);
    /* Columns [first, first + count) of a packed row. */
    void (*decode)(const qg_codec *codec, const void *row, size_t first, size_t count,
                   qg_by_element multipliers, const qg_sink *sink);
    /* Each thread calls this after its last streaming store. */
    void (*finish_streaming)(void);
} qg_element_kernels;

/* `count` is a multiple of `size`. The doubles and the weights have room for it, rounded up to QG_STRIP. */
typedef struct {
    /* Writes exactly `count` floats, and returns false if some inputs may be NaN or Inf. */
    bool (*rotate)(const qg_tensor *input, size_t first, size_t count, size_t size, const double *weights,
                   double *scratch, float *rotated);
    void (*rotate_back)(double *values, size_t count, size_t size, const double *weights);
} qg_rotation_kernels;

QG_DECLARE_FOR_EACH_ISA(const qg_block_kernels, qg_block_kernels_for);
QG_DECLARE_FOR_EACH_ISA(const qg_element_kernels, qg_element_kernels_for);
QG_DECLARE_FOR_EACH_ISA(const qg_rotation_kernels, qg_rotation_kernels_for);

/* Columns [first, first + count) of a packed row, and entries of an array of scales. */
void qg_decode_run(const qg_codec *codec, const void *row, size_t first, size_t count, float *values);
void qg_decode_scale_run(qg_scale_type type, const void *scales, size_t first, size_t count, float *values);

/* Elements [first, first + count) of the tensor, to the start of `values`. */
void qg_dequantize_range(qg_isa isa, const qg_dequantize_job *job, size_t first, size_t count, void *values,
                         bool streaming);

#endif
