/* The table of recipes, and reading a SPEC against it. */
#ifndef QG_ATTN_RECIPES_H
#define QG_ATTN_RECIPES_H

#include "attn/plan.h"

/* Kernels are compiled for head dimensions up to 64, 96, 128, 192 and 256. */
enum { QG_DIM_CLASSES = 5 };

typedef struct {
    uint16_t queries[QG_DIM_CLASSES];
    uint16_t keys[QG_MASK_KINDS][QG_DIM_CLASSES];
} qg_tile_table;

typedef struct {
    const char *name, *description, *chip;
    size_t recorded_dim; /* the largest head dimension at which it matches recordings of the kernel, or 0 */
    const qg_tile_table *tiles; /* for whichever of the kernel's tile sizes are 0 */
    qg_kernel_plan kernel;
} qg_recipe_row;

/* NULL after the last. */
const qg_recipe_row *qg_recipe_row_at(size_t index);

/* The named row with the SPEC's keys applied. */
qg_status qg_recipe_read(qg_context *context, const char *text, qg_recipe_row *recipe);

const char *qg_held_name(qg_held held);

#endif
