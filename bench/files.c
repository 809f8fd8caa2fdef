/* Reading sources and writing dumps, beside plain read() and write() of as many bytes. Files stay in the page
 * cache, so this times the library and not the disk. */
#include "bench/support/timing.h"

#include "core/context.h"
#include "io/descriptor.h"

#include <fcntl.h>
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

enum { SIDE = 4096, COUNT = SIDE * SIDE, SMALL_SIDE = 32, SMALL_TENSORS = 1000 };

typedef struct {
    qg_context *context;
    qg_tensor floats, halves;
    qg_quantized quantized;
    size_t bytes; /* what the yardstick moves: the values as read, or the dump's arrays */
} bench;

static void put(const char *path, const void *head, size_t head_size, const void *data, size_t size)
{
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (qg_write_all(file, head, head_size) || qg_write_all(file, data, size)) {
        perror(path);
        exit(1);
    }
    close(file);
}

static void make_npy(const bench *on, const char *descr, const char *fortran_order)
{
    char head[129] = "\x93NUMPY\1\0\x76";
    memset(head + 10, ' ', 118);
    snprintf(head + 10, 118, "{'descr': '%s', 'fortran_order': %s, 'shape': (%d, %d)}", descr, fortran_order,
             SIDE, SIDE);
    put("input", head, 128, on->floats.data, COUNT * sizeof(float));
}

static void make_plain_npy(const bench *on)
{
    make_npy(on, "<f4", "False");
}

static void make_big_endian_npy(const bench *on)
{
    make_npy(on, ">f4", "False");
}

static void make_fortran_npy(const bench *on)
{
    make_npy(on, "<f4", "True");
}

static void make_npz(const bench *on)
{
    make_plain_npy(on);
    rename("input", "output");
    zip_t *archive = zip_open("input", ZIP_CREATE, NULL);
    zip_file_add(archive, "w.npy", zip_source_file(archive, "output", 0, -1), 0);
    zip_set_file_compression(archive, 0, ZIP_CM_STORE, 0);
    zip_close(archive);
}

static void make_hdf5_with(const bench *on, hid_t options)
{
    hid_t file = H5Fcreate("input", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){SIDE, SIDE}, NULL);
    hid_t dataset = H5Dcreate2(file, "w", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, options, H5P_DEFAULT);
    H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, on->floats.data);
    H5Dclose(dataset);
    H5Sclose(space);
    H5Fclose(file);
}

static void make_hdf5(const bench *on)
{
    make_hdf5_with(on, H5P_DEFAULT);
}

static void make_chunked_hdf5(const bench *on)
{
    hid_t options = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(options, 2, (hsize_t[]){128, 128});
    make_hdf5_with(on, options);
    H5Pclose(options);
}

typedef struct {
    const char *name, *dtype;
    size_t rows, columns, element_bytes;
} part;

/* `copies` of the parts, under numbered prefixes. Any bytes will do as values. */
static void make_safetensors(const bench *on, const part *parts, size_t copies)
{
    char *header;
    size_t length, end = 0;
    FILE *text = open_memstream(&header, &length);
    for (size_t copy = 0; copy < copies; copy++) {
        for (const part *it = parts; it->name; it++) {
            size_t begin = end;
            end += it->rows * it->columns * it->element_bytes;
            fprintf(text, "%c\"%zu.%s\":{\"dtype\":\"%s\",\"shape\":[%zu,%zu],\"data_offsets\":[%zu,%zu]}",
                    begin ? ',' : '{', copy, it->name, it->dtype, it->rows, it->columns, begin, end);
        }
    }
    fputc('}', text);
    fclose(text);
    put("input", &length, sizeof length, header, length);
    put("input", "", 0, on->floats.data, end);
    free(header);
}

static void make_bf16(const bench *on)
{
    make_safetensors(on, (part[]){{"w", "BF16", SIDE, SIDE, 2}, {0}}, 1);
}

static void make_small(const bench *on)
{
    make_safetensors(on, (part[]){{"w", "F32", SMALL_SIDE, SMALL_SIDE, 4}, {0}}, SMALL_TENSORS);
}

static void make_fp8(const bench *on)
{
    make_safetensors(on,
                     (part[]){{"weight", "F8_E4M3", SIDE, SIDE, 1},
                              {"weight_scale_inv", "F32", SIDE / 128, SIDE / 128, 4},
                              {0}},
                     1);
}

static void make_nvfp4(const bench *on)
{
    make_safetensors(on,
                     (part[]){{"weight_scale_2", "F32", 1, 1, 4},
                              {"weight", "U8", SIDE, SIDE / 2, 1},
                              {"weight_scale", "F8_E4M3", SIDE, SIDE / 16, 1},
                              {0}},
                     1);
}

static void read_source(void *user)
{
    qg_context *context = ((bench *)user)->context;
    qg_source *source;
    bench_require(context, qg_source_open(context, "input", 0, 0, &source));
    for (size_t i = 0; i < qg_source_count(source); i++) {
        qg_tensor tensor = {0};
        if (!qg_source_entry_at(source, i)->skipped)
            bench_require(context, qg_source_read(context, source, i, &tensor));
        qg_tensor_free(&tensor);
    }
    qg_source_close(source);
}

/* Into fresh huge pages, as the library reads. */
static void read_plainly(void *user)
{
    const bench *on = user;
    void *data = qg_allocate(on->context, on->bytes, 1);
    int file = open("plain", O_RDONLY);
    qg_read_at(file, data, on->bytes, 0);
    close(file);
    free(data);
}

static void write_plainly(void *user)
{
    const bench *on = user;
    for (size_t done = 0; done < on->bytes; done += COUNT * sizeof(float))
        put("output", "", 0, on->floats.data, qg_min_size(on->bytes - done, COUNT * sizeof(float)));
    unlink("output");
}

/* `tensor` is NULL for the quantized one. */
static void dump(const bench *on, const qg_tensor *tensor, size_t groups, qg_axes axes)
{
    qg_context *context = on->context;
    qg_dump *file;
    bench_require(context, qg_dump_create(context, "output", &file));
    for (size_t i = 0; i < groups; i++) {
        char name[24];
        qg_group *group;
        snprintf(name, sizeof name, "%zu", i);
        bench_require(context, qg_dump_group(context, qg_dump_root(file), name, &group));
        bench_require(context, tensor ? qg_dump_tensor(context, group, "w", tensor, &axes)
                                      : qg_dump_quantized(context, group, &on->quantized, &axes));
    }
    bench_require(context, qg_dump_finish(context, file));
    unlink("output");
}

static void dump_floats(void *user)
{
    dump(user, &((bench *)user)->floats, 1, (qg_axes){0});
}

static void dump_halves(void *user)
{
    dump(user, &((bench *)user)->halves, 1, (qg_axes){0});
}

static void dump_small(void *user)
{
    qg_tensor small = {.data = ((bench *)user)->floats.data,
                       .shape = qg_matrix_shape(SMALL_SIDE, SMALL_SIDE)};
    dump(user, &small, SMALL_TENSORS, (qg_axes){0});
}

static void dump_quantized(void *user)
{
    dump(user, NULL, 1, (qg_axes){0});
}

static void dump_transposed(void *user)
{
    dump(user, NULL, 1, (qg_axes){.swap = {0, 1}});
}

enum { SMALL_BYTES = 4 * SMALL_SIDE * SMALL_SIDE * SMALL_TENSORS, NVFP4_DUMP_BYTES = 5 * COUNT + COUNT / 4 };

static const struct {
    const char *name;
    void (*make)(const bench *on); /* NULL for writing */
    void (*run)(void *user);
    size_t bytes;
} cases[] = {
    {"read safetensors bf16", make_bf16, read_source, 2 * COUNT},
    {"read safetensors, 1000 of 32x32", make_small, read_source, SMALL_BYTES},
    {"read safetensors fp8 128x128, to f32", make_fp8, read_source, 4 * COUNT},
    {"read safetensors nvfp4, to f32", make_nvfp4, read_source, 4 * COUNT},
    {"read npy", make_plain_npy, read_source, 4 * COUNT},
    {"read npy, big-endian", make_big_endian_npy, read_source, 4 * COUNT},
    {"read npy, Fortran order", make_fortran_npy, read_source, 4 * COUNT},
    {"read npz, with its checksum", make_npz, read_source, 4 * COUNT},
    {"read hdf5", make_hdf5, read_source, 4 * COUNT},
    {"read hdf5, 128x128 chunks", make_chunked_hdf5, read_source, 4 * COUNT},
    {"dump f32", NULL, dump_floats, 4 * COUNT},
    {"dump bf16, as f32", NULL, dump_halves, 4 * COUNT},
    {"dump 1000 groups of 32x32", NULL, dump_small, SMALL_BYTES},
    {"dump nvfp4", NULL, dump_quantized, NVFP4_DUMP_BYTES},
    {"dump nvfp4, as [K, N]", NULL, dump_transposed, NVFP4_DUMP_BYTES},
};

int main(int argc, char **argv)
{
    char folder[] = P_tmpdir "/quantgap-bench-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) != 0) {
        perror(folder);
        return 1;
    }
    bench on = {.context = qg_context_create()};
    qg_context *context = on.context;
    qg_format format;
    bench_require(context, qg_source_load(context, "normal:4096x4096:f32", 0, 0, &on.floats));
    bench_require(context, qg_tensor_convert(context, &on.floats, QG_BF16, &on.halves));
    bench_require(context, qg_format_parse(context, "nvfp4", &format));
    bench_require(context, qg_quantize(context, &on.floats, &format, &on.quantized));
    put("plain", "", 0, on.floats.data, COUNT * sizeof(float));

    bench_heading("Files, 4096x4096, all threads", "GB/s", "plain", "speed");
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        if (!bench_selected(argc, argv, cases[i].name))
            continue;
        on.bytes = cases[i].bytes;
        if (cases[i].make)
            cases[i].make(&on);
        bench_job plain = {cases[i].make ? read_plainly : write_plainly, &on};
        bench_line(cases[i].name, (double)on.bytes * 1e-9,
                   bench_beside((bench_job){cases[i].run, &on}, plain), BENCH_AT_LEAST, 0);
        unlink("input");
        unlink("output");
    }
    unlink("plain");
    rmdir(folder);
    qg_quantized_free(&on.quantized);
    qg_tensor_free(&on.halves);
    qg_tensor_free(&on.floats);
    qg_context_destroy(context);
    return 0;
}
