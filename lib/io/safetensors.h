/* One safetensors file, and the quantized weights that several of its tensors make together. */
#ifndef QG_IO_SAFETENSORS_H
#define QG_IO_SAFETENSORS_H

#include "io/catalog.h"

/* Adds an item for each tensor, or none if the file is not whole. `path` must last as long as the source. */
qg_status qg_list_safetensors(qg_context *context, qg_source *source, const char *path);

typedef struct {
    size_t rows, columns;
} qg_extent;

/* A stack of matrices whose value is (code - zero point) * (scale * global), or * (scale / global). */
typedef struct qg_scaled_weight {
    const qg_encoding *element, *scale_encoding;
    const qg_item *scale;
    const qg_item *global, *zero_point, *column_groups; /* each may be NULL */
    bool global_divides;
    bool rows_share_bytes; /* even rows are in the low halves, and odd rows in the high ones */
    size_t planes, row_bytes;
    qg_extent matrix, grid, block; /* of one plane: its values, its scales, and what one scale covers */
} qg_scaled_weight;

/* Joins each quantized weight among the sorted items to its scales. What cannot be joined gets a fault. */
void qg_join_scaled_weights(qg_context *context, qg_source *source);

qg_status qg_read_scaled_weight(qg_context *context, const qg_source *source, const qg_item *item,
                                qg_tensor *tensor);

/* The block sizes that a model's config.json and hf_quant_config.json state. Start with it zeroed. */
typedef struct {
    bool is_loaded;
    size_t count;
    qg_extent blocks[32];
} qg_stated_blocks;

/* Sets weight->block from its matrix and grid. Refuses a size that only the shapes suggest, unless they leave
 * no doubt. */
qg_status qg_find_block(qg_context *context, qg_source *source, qg_stated_blocks *stated,
                        qg_scaled_weight *weight);

#endif
