/* A capture holds a model's layers as tensors LAYER.x and LAYER.w, or LAYER.q, LAYER.k and LAYER.v.
 * In HDF5 a layer may also be a group: LAYER/x. */
#ifndef QG_HARNESS_CAPTURE_H
#define QG_HARNESS_CAPTURE_H

#include "quantgap.h"

enum { MOST_OPERANDS = 3 };

typedef struct {
    char *name;
    size_t entries[MOST_OPERANDS]; /* the source's entry for each operand */
} capture_layer;

typedef struct {
    qg_source *source;
    capture_layer *layers; /* those of --part, in the source's order */
    size_t count;
} capture;

/* `operands` has a letter for each: "xw" or "qkv". Fails if there is no such layer, or an incomplete one. */
capture capture_open(const char *text, const char *operands);
void capture_close(capture *model);

const qg_shape *capture_shape(const capture *model, size_t layer, size_t operand);
qg_tensor capture_read(const capture *model, size_t layer, size_t operand);

#endif
