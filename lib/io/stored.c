/* From an item's bytes to a tensor: byte order, narrow codes and Fortran order. */
#include "io/catalog.h"
#include "io/descriptor.h"

#include <stdlib.h>

enum { RUN = 1 << 16 }; /* A multiple of 8, so that every run of codes starts on a byte. */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files' little-endian values are used as they are");

QG_CLONES static void swap_bytes(void *data, size_t size, size_t count)
{
    uint16_t *halves = data;
    uint32_t *words = data;
    uint64_t *longs = data;
    for (size_t i = 0; size == 2 && i < count; i++)
        halves[i] = __builtin_bswap16(halves[i]);
    for (size_t i = 0; size == 4 && i < count; i++)
        words[i] = __builtin_bswap32(words[i]);
    for (size_t i = 0; size == 8 && i < count; i++)
        longs[i] = __builtin_bswap64(longs[i]);
}

static void make_little_endian(const qg_context *context, const qg_tensor *tensor)
{
    size_t count = qg_count(&tensor->shape), size = qg_type_size(tensor->type);
#pragma omp parallel for num_threads(qg_team_size(context, count / RUN))
    for (size_t first = 0; first < count; first += RUN)
        swap_bytes((char *)tensor->data + first * size, size, qg_min_size(RUN, count - first));
}

static qg_status read_codes(qg_context *context, const qg_source *source, const qg_item *item,
                            qg_fetch_function *fetch, const qg_tensor *tensor)
{
    uint8_t *codes = qg_allocate(context, item->bytes, 1);
    qg_status status = codes ? fetch(context, source, item, codes) : QG_OUT_OF_MEMORY;
    size_t count = status == QG_OK ? qg_count(&tensor->shape) : 0;
    qg_code_table table = qg_make_code_table(item->encoding);
    if (item->bytes == count)
        table.bits = 8; /* HDF5 gives each narrow code a byte. */
#pragma omp parallel for num_threads(qg_team_size(context, count / RUN))
    for (size_t first = 0; first < count; first += RUN)
        qg_expand_codes(&table, codes + first / 8 * (size_t)table.bits, qg_min_size(RUN, count - first),
                        (float *)tensor->data + first);
    free(codes);
    return status;
}

static qg_status reverse_axes(qg_context *context, qg_tensor *tensor)
{
    size_t rank = tensor->shape.rank;
    for (size_t axis = 0; axis < rank / 2; axis++) {
        qg_tensor swapped = {0};
        qg_status status = qg_tensor_swap_axes(context, tensor, axis, rank - 1 - axis, &swapped);
        qg_tensor_free(tensor);
        *tensor = swapped;
        QG_TRY(status);
    }
    return QG_OK;
}

qg_status qg_read_through(qg_context *context, const qg_source *source, const qg_item *item,
                          qg_fetch_function *fetch, qg_tensor *tensor)
{
    qg_shape shape = item->entry.shape;
    for (size_t axis = 0; item->fortran_order && axis < shape.rank; axis++)
        shape.sizes[axis] = item->entry.shape.sizes[shape.rank - 1 - axis];
    QG_TRY(qg_tensor_create(context, item->encoding->type, shape, tensor));
    if (item->encoding->kind == QG_CODES_NATIVE)
        QG_TRY(fetch(context, source, item, tensor->data));
    else
        QG_TRY(read_codes(context, source, item, fetch, tensor));
    if (item->big_endian)
        make_little_endian(context, tensor);
    return item->fortran_order ? reverse_axes(context, tensor) : QG_OK;
}

static qg_status fetch_range(qg_context *context, const qg_source *source, const qg_item *item, void *data)
{
    (void)source;
    return qg_read_range(context, item->path, item->position, item->bytes, data);
}

qg_status qg_read_stored(qg_context *context, const qg_source *source, const qg_item *item, qg_tensor *tensor)
{
    return qg_read_through(context, source, item, fetch_range, tensor);
}
