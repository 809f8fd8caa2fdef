/* A dump's datasets, and the dimension scales that name their axes. */
#include "core/tensor.h"
#include "io/bands.h"
#include "io/dump.h"
#include "quant/decoder.h"
#include "quant/rows.h"

#include <hdf5_hl.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    hid_t type;
    qg_held_array held;
    qg_axes axes;
} array;

static hid_t create_dataset(qg_dump *dump, hid_t group, const char *name, hid_t type, const qg_shape *shape)
{
    hid_t space = qg_hdf5_space(shape);
    hid_t dataset = qg_dump_note(
        dump, H5Dcreate2(group, name, type, space, dump->link_options, dump->dataset_options, H5P_DEFAULT));
    H5Sclose(space);
    return dataset;
}

/* The axis of this name and size, if it is at `path`; else a negative value. */
static hid_t open_axis(hid_t group, const char *path, size_t size)
{
    hid_t axis = H5Dopen2(group, path, H5P_DEFAULT), space = H5Dget_space(axis);
    bool matches = H5Sget_simple_extent_npoints(space) == (hssize_t)size && H5DSis_scale(axis) > 0;
    H5Sclose(space);
    if (matches)
        return axis;
    H5Dclose(axis);
    return H5I_INVALID_HID;
}

/* xarray refuses a tree in which an axis has one size in a group and another in a group above it. */
static bool is_taken(const qg_group *group, const char *name, size_t size)
{
    bool taken = false;
    for (; group && !taken; group = group->parent) {
        hid_t place = H5Gopen2(group->dump->file, group->path, H5P_DEFAULT);
        if (H5Lexists(place, name, H5P_DEFAULT) > 0)
            taken = H5Dclose(open_axis(place, name, size)) < 0;
        H5Gclose(place);
    }
    return taken;
}

static hid_t find_or_make_axis(const qg_group *group, hid_t place, const char *text, size_t size)
{
    qg_link_name name;
    size_t attempt = 1;
    do
        name = qg_dump_link_name(text, attempt++);
    while (is_taken(group, name.text, size));
    if (H5Lexists(place, name.text, H5P_DEFAULT) > 0)
        return open_axis(place, name.text, size);
    /* With these words netCDF readers see a dimension that has no coordinates, so it needs no storage. */
    char label[96];
    snprintf(label, sizeof label, "This is a netCDF dimension but not a netCDF variable.%10zu", size);
    hid_t axis = create_dataset(group->dump, place, name.text, H5T_NATIVE_UINT8, &(qg_shape){1, {size}});
    qg_dump_note(group->dump, H5DSset_scale(axis, label));
    return axis;
}

static void write_bands(qg_dump *dump, hid_t dataset, hid_t type, qg_bands *bands)
{
    hid_t whole = H5Dget_space(dataset);
    for (size_t index = 0; index < bands->count && !dump->sink.error; index++) {
        qg_band band = qg_make_band(bands, index);
        hsize_t start[QG_MAX_RANK], sizes[QG_MAX_RANK];
        for (size_t axis = 0; axis < band.shape.rank; axis++) {
            start[axis] = band.start[axis];
            sizes[axis] = band.shape.sizes[axis];
        }
        if (band.shape.rank)
            qg_dump_note(dump, H5Sselect_hyperslab(whole, H5S_SELECT_SET, start, NULL, sizes, NULL));
        hid_t part = qg_hdf5_space(&band.shape);
        qg_dump_note(dump, H5Dwrite(dataset, type, part, whole, H5P_DEFAULT, band.data));
        H5Sclose(part);
    }
    H5Sclose(whole);
}

static void write_array(const qg_group *group, const array *what, qg_bands *bands)
{
    qg_dump *dump = group->dump;
    const qg_shape *shape = &bands->shape;
    hid_t place = qg_dump_note(dump, H5Gopen2(dump->file, group->path, H5P_DEFAULT));
    hid_t dataset = create_dataset(dump, place, qg_dump_free_name(place, what->name).text, what->type, shape);
    write_bands(dump, dataset, what->type, bands);
    for (size_t index = 0; index < shape->rank && !dump->sink.error; index++) {
        hid_t axis = find_or_make_axis(
            group, place, what->axes.names[qg_swapped_axis(what->axes.swap, index)], shape->sizes[index]);
        qg_dump_note(dump, H5DSattach_scale(dataset, axis, (unsigned)index));
        H5Dclose(axis);
    }
    qg_dump_note(dump, H5Dclose(dataset));
    H5Gclose(place);
}

static qg_status dump_array(qg_context *context, const qg_group *group, array what)
{
    QG_TRY(qg_dump_status(context, group->dump));
    qg_bands bands;
    QG_TRY(qg_bands_begin(context, &what.held, what.axes.swap, &bands));
    QG_QUIETLY(write_array(group, &what, &bands));
    qg_bands_end(&bands);
    return qg_dump_status(context, group->dump);
}

static qg_status complete_axes(qg_context *context, const qg_axes *given, const qg_shape *shape,
                               qg_axes *axes)
{
    static const char *const unnamed[QG_MAX_RANK] = {"axis0", "axis1", "axis2", "axis3",
                                                     "axis4", "axis5", "axis6", "axis7"};
    *axes = given ? *given : (qg_axes){0};
    size_t first = axes->swap[0], second = axes->swap[1];
    if (first != second && qg_max_size(first, second) >= shape->rank)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "cannot exchange axes %zu and %zu of a %s tensor", first,
                       second, qg_describe_shape(shape).text);
    for (size_t axis = 0; axis < QG_MAX_RANK; axis++)
        if (!axes->names[axis])
            axes->names[axis] = unnamed[qg_swapped_axis(axes->swap, axis)];
    return QG_OK;
}

static void read_floats(const void *tensor, size_t first, size_t count, void *values)
{
    qg_load_floats(tensor, first, count, values);
}

static void read_doubles(const void *tensor, size_t first, size_t count, void *values)
{
    qg_load_doubles(tensor, first, count, values);
}

qg_status qg_dump_tensor(qg_context *context, qg_group *group, const char *name, const qg_tensor *tensor,
                         const qg_axes *axes)
{
    QG_TRY(qg_check_host_tensor(context, tensor));
    array what = {name, H5T_NATIVE_FLOAT, .held = {{read_floats, tensor}, sizeof(float), tensor->shape}};
    if (tensor->type == QG_F64)
        what =
            (array){name, H5T_NATIVE_DOUBLE, .held = {{read_doubles, tensor}, sizeof(double), tensor->shape}};
    QG_TRY(complete_axes(context, axes, &tensor->shape, &what.axes));
    return dump_array(context, group, what);
}

static qg_status dump_values(qg_context *context, qg_group *group, const qg_quantized *quantized,
                             const qg_axes *axes)
{
    if (qg_rotates_in_runs(&quantized->format)) {
        qg_decoder decoder = qg_make_decoder(context, quantized, QG_F32);
        qg_held_array held = {{qg_read_decoded, &decoder}, sizeof(float), quantized->shape};
        return dump_array(context, group, (array){"values", H5T_NATIVE_FLOAT, held, *axes});
    }
    qg_tensor values = {0};
    qg_status status = qg_dequantize(context, quantized, &values);
    if (status == QG_OK)
        status = qg_dump_tensor(context, group, "values", &values, axes);
    qg_tensor_free(&values);
    return status;
}

static void read_codes(const void *source, size_t first, size_t count, void *codes)
{
    const qg_quantized *quantized = source;
    size_t columns = qg_columns(&quantized->shape), size = qg_code_size(&quantized->format.element);
    if (qg_storage_bits(quantized->format.element.bits) > 4) {
        memcpy(codes, (const char *)quantized->codes + first * size, count * size);
        return;
    }
    for (uint8_t *next = codes; count;) {
        size_t column = first % columns, length = column % 2 ? 1 : qg_min_size(count, columns - column);
        const uint8_t *packed =
            (const uint8_t *)quantized->codes + first / columns * quantized->row_bytes + column / 2;
        if (column % 2)
            *next = *packed >> 4;
        else
            qg_unpack_nibbles(packed, 1, length, next);
        next += length;
        first += length;
        count -= length;
    }
}

static qg_status dump_codes(qg_context *context, qg_group *group, const qg_quantized *quantized,
                            const qg_axes *axes)
{
    size_t size = qg_code_size(&quantized->format.element);
    hid_t type = size == 1 ? H5T_NATIVE_UINT8 : size == 2 ? H5T_NATIVE_UINT16 : H5T_NATIVE_UINT32;
    return dump_array(context, group,
                      (array){"codes", type, {{read_codes, quantized}, size, quantized->shape}, *axes});
}

/* The scales in the tensor's own axes, and one block's extent along each. Blocks of several rows may straddle
 * two matrices of a stack: then each row gets a copy of its scales. */
static qg_shape scale_shape(const qg_quantized *quantized, qg_shape *block)
{
    const qg_shape *shape = &quantized->shape;
    size_t rank = shape->rank;
    qg_shape grid = *block = *shape;
    for (size_t axis = 0; axis < rank; axis++) {
        size_t size = qg_max_size(shape->sizes[axis], 1), extent = 1;
        if (axis + 1 == rank)
            extent = quantized->block_columns;
        else if (quantized->scale_rows == 1)
            extent = size;
        else if (axis + 2 == rank && (size % quantized->block_rows == 0 || size == qg_rows(shape)))
            extent = quantized->block_rows;
        block->sizes[axis] = qg_min_size(extent, size);
        grid.sizes[axis] = qg_divide_up(shape->sizes[axis], extent);
    }
    return grid;
}

static qg_status spread_scales(qg_context *context, const qg_quantized *quantized, qg_shape grid,
                               qg_tensor *spread)
{
    QG_TRY(qg_tensor_create(context, QG_F32, grid, spread));
    if (!qg_count(&grid))
        return QG_OK;
    qg_tensor scales = {0};
    qg_status status = qg_unpack_scales(context, quantized, &scales);
    size_t rows = qg_rows(&grid), columns = qg_columns(&grid);
    size_t copies = rows == quantized->scale_rows ? 1 : quantized->block_rows;
    for (size_t row = 0; status == QG_OK && row < rows; row++)
        qg_load_floats(&scales, row / copies * columns, columns, (float *)spread->data + row * columns);
    qg_tensor_free(&scales);
    return status;
}

static qg_status dump_scales(qg_context *context, qg_group *group, const qg_quantized *quantized,
                             qg_axes axes)
{
    qg_shape block, grid = scale_shape(quantized, &block);
    qg_link_name names[QG_MAX_RANK];
    for (size_t axis = 0; axis < grid.rank; axis++) {
        snprintf(names[axis].text, sizeof names[axis].text, "%s%s", axes.names[axis],
                 block.sizes[axis] > 1 ? "_block" : "");
        axes.names[axis] = names[axis].text;
    }
    qg_tensor scales;
    qg_status status = spread_scales(context, quantized, grid, &scales);
    if (status == QG_OK)
        status = qg_dump_tensor(context, group, "scales", &scales, &axes);
    qg_tensor_free(&scales);
    QG_TRY(status);
    if (axes.swap[0] != axes.swap[1]) {
        size_t first = block.sizes[axes.swap[0]];
        block.sizes[axes.swap[0]] = block.sizes[axes.swap[1]];
        block.sizes[axes.swap[1]] = first;
    }
    return qg_dump_text(context, group, "block", qg_describe_shape(&block).text);
}

qg_status qg_dump_quantized(qg_context *context, qg_group *group, const qg_quantized *quantized,
                            const qg_axes *axes)
{
    if (quantized->memory != QG_HOST_MEMORY)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "a dump takes tensors in host memory: use qg_quantized_copy");
    QG_TRY(qg_check_quantized(context, quantized));
    qg_axes named;
    QG_TRY(complete_axes(context, axes, &quantized->shape, &named));
    QG_TRY(dump_values(context, group, quantized, &named));
    QG_TRY(dump_codes(context, group, quantized, &named));
    QG_TRY(dump_scales(context, group, quantized, named));
    QG_TRY(qg_dump_text(context, group, "format", quantized->format.spec));
    QG_TRY(qg_dump_number(context, group, "global_encode", quantized->global_encode));
    return qg_dump_number(context, group, "global_decode", quantized->global_decode);
}
