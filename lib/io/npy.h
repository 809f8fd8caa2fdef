/* The header of NumPy's array format, alone in a file or inside an npz archive. */
#ifndef QG_IO_NPY_H
#define QG_IO_NPY_H

#include "io/catalog.h"

enum { QG_NPY_HEAD = 12 + 10000 }; /* NumPy refuses a longer header too. */

/* `head` has the first QG_NPY_HEAD of the array's `size` bytes, or all if fewer, and room for one more. Fills
 * in the item, whose `position` becomes the header's length. `label` names the array in messages. */
qg_status qg_parse_npy(qg_context *context, qg_source *source, const char *label, char *head, uint64_t size,
                       qg_item *item);

#endif
