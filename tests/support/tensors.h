/* Small tensors for tests. */
#ifndef QG_TESTS_TENSORS_H
#define QG_TESTS_TENSORS_H

#include "tests/support/testing.h"

/* With seed 0. The caller frees it. */
qg_tensor drawn_tensor(qg_context *context, qg_distribution distribution, uint64_t stream, qg_type type,
                       qg_shape shape);

/* A view of float32 values. */
qg_tensor float_matrix(float *values, size_t rows, size_t columns);

double value_at(const qg_tensor *tensor, size_t index);
void set_value(const qg_tensor *tensor, size_t index, double value);

/* The same type, shape and bytes. */
void assert_same_tensors(const qg_tensor *got, const qg_tensor *expected);

#define free_tensors(...) free_listed_tensors((qg_tensor *[]){__VA_ARGS__, NULL})
void free_listed_tensors(qg_tensor *const *tensors);

qg_format parsed_format(qg_context *context, const char *spec);

#endif
