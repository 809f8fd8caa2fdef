/* The softmax of one tile on the CPU. Scores and outputs are held transposed, so that each vector lane is a
 * query and runs attn/softmax.h as it is written. */
#ifndef QG_ATTN_TILE_H
#define QG_ATTN_TILE_H

#include "attn/softmax.h"

#include <stdalign.h>

enum { QG_LANES = 64 };

typedef float qg_lanes[QG_LANES];

/* What a block of queries carries from tile to tile. Unused lanes see no key. */
typedef struct {
    alignas(64) qg_lanes maximum;
    qg_lanes sums[QG_PARTIAL_SUMS];
    qg_lanes decode;                                        /* of Q */
    int32_t begin[QG_LANES], end[QG_LANES];                 /* the keys that go through the tiles */
    int32_t decodes_first[QG_LANES], takes_cubic[QG_LANES]; /* set for each tile */
    qg_lanes rescale, weight;                               /* the latest tile's */
} qg_query_lanes;

typedef struct {
    const qg_attention_plan *plan;
    size_t first_key, keys;
    const float *key_decodes;
    qg_lanes *scores;       /* [keys]: raw scores, then P, then its codes */
    qg_lanes *block_scales; /* [keys / block], if P has them */
    qg_weight_counts counts;
} qg_tile;

typedef struct {
    /* From the int32_t or double results of a product, in place, to float. */
    void (*narrow)(qg_adder_kind kind, size_t rows, void *results);
    /* From raw scores to P's codes; updates the maxima and sums, and adds to the counts. */
    void (*weigh)(qg_tile *tile, qg_query_lanes *lanes);
    /* Multiplies outputs by the latest rescale, and adds `products` times the weight and `decode` unless
     * NULL. */
    void (*accumulate)(const qg_query_lanes *lanes, size_t channels, qg_lanes *outputs, qg_lanes *products,
                       float decode);
} qg_tile_functions;

QG_DECLARE_FOR_EACH_ISA(const qg_tile_functions, qg_tile_steps);

#endif
