/* A dump's datasets, and the dimension scales that name their axes. */
#include "core/tensor.h"
#include "io/dump.h"

#include <hdf5_hl.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    const void *data;
    hid_t type;
    size_t element_bytes;
    qg_shape shape;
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

static void write_array(const qg_group *group, const array *what)
{
    qg_dump *dump = group->dump;
    hid_t place = qg_dump_note(dump, H5Gopen2(dump->file, group->path, H5P_DEFAULT));
    hid_t dataset =
        create_dataset(dump, place, qg_dump_free_name(place, what->name).text, what->type, &what->shape);
    if (qg_count(&what->shape))
        qg_dump_note(dump, H5Dwrite(dataset, what->type, H5S_ALL, H5S_ALL, H5P_DEFAULT, what->data));
    for (size_t index = 0; index < what->shape.rank && !dump->sink.error; index++) {
        hid_t axis = find_or_make_axis(group, place, what->axes.names[index], what->shape.sizes[index]);
        qg_dump_note(dump, H5DSattach_scale(dataset, axis, (unsigned)index));
        H5Dclose(axis);
    }
    qg_dump_note(dump, H5Dclose(dataset));
    H5Gclose(place);
}

static qg_status dump_array(qg_context *context, const qg_group *group, array what)
{
    QG_TRY(qg_dump_status(context, group->dump));
    size_t first = what.axes.swap[0], second = what.axes.swap[1];
    void *swapped = NULL;
    if (first != second) {
        swapped = qg_allocate(context, qg_count(&what.shape), what.element_bytes);
        if (!swapped)
            return QG_OUT_OF_MEMORY;
        qg_swap_axes(context, what.data, swapped, &what.shape, what.element_bytes, first, second);
        array held = what;
        what.data = swapped;
        what.shape.sizes[first] = held.shape.sizes[second];
        what.shape.sizes[second] = held.shape.sizes[first];
        what.axes.names[first] = held.axes.names[second];
        what.axes.names[second] = held.axes.names[first];
    }
    QG_QUIETLY(write_array(group, &what));
    free(swapped);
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
            axes->names[axis] = unnamed[axis == first ? second : axis == second ? first : axis];
    return QG_OK;
}

qg_status qg_dump_tensor(qg_context *context, qg_group *group, const char *name, const qg_tensor *tensor,
                         const qg_axes *axes)
{
    QG_TRY(qg_check_host_tensor(context, tensor));
    array what = {name, tensor->data, H5T_NATIVE_FLOAT, sizeof(float), tensor->shape, {{0}, {0}}};
    QG_TRY(complete_axes(context, axes, &tensor->shape, &what.axes));
    qg_tensor widened = {0};
    if (tensor->type == QG_F64) {
        what.type = H5T_NATIVE_DOUBLE;
        what.element_bytes = sizeof(double);
    } else if (tensor->type != QG_F32) {
        QG_TRY(qg_tensor_convert(context, tensor, QG_F32, &widened));
        what.data = widened.data;
    }
    qg_status status = dump_array(context, group, what);
    qg_tensor_free(&widened);
    return status;
}

static qg_status dump_values(qg_context *context, qg_group *group, const qg_quantized *quantized,
                             const qg_axes *axes)
{
    qg_tensor values = {0};
    qg_status status = qg_dequantize(context, quantized, &values);
    if (status == QG_OK)
        status = qg_dump_tensor(context, group, "values", &values, axes);
    qg_tensor_free(&values);
    return status;
}

static qg_status dump_codes(qg_context *context, qg_group *group, const qg_quantized *quantized,
                            const qg_axes *axes)
{
    size_t size = qg_code_size(&quantized->format.element);
    hid_t type = size == 1 ? H5T_NATIVE_UINT8 : size == 2 ? H5T_NATIVE_UINT16 : H5T_NATIVE_UINT32;
    void *codes = qg_allocate(context, qg_count(&quantized->shape), size);
    qg_status status = codes ? qg_unpack_codes(context, quantized, codes) : QG_OUT_OF_MEMORY;
    if (status == QG_OK)
        status = dump_array(context, group, (array){"codes", codes, type, size, quantized->shape, *axes});
    free(codes);
    return status;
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
    qg_axes named;
    QG_TRY(complete_axes(context, axes, &quantized->shape, &named));
    QG_TRY(dump_values(context, group, quantized, &named));
    QG_TRY(dump_codes(context, group, quantized, &named));
    QG_TRY(dump_scales(context, group, quantized, named));
    QG_TRY(qg_dump_text(context, group, "format", quantized->format.spec));
    QG_TRY(qg_dump_number(context, group, "global_encode", quantized->global_encode));
    return qg_dump_number(context, group, "global_decode", quantized->global_decode);
}
