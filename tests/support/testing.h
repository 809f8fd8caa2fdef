/* What every test program starts with. */
#ifndef QG_TESTS_TESTING_H
#define QG_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "quantgap.h"

/* A test whose *state is a fresh context. */
#define CONTEXT_TEST(test) cmocka_unit_test_setup_teardown(test, create_context, destroy_context)
int create_context(void **state);
int destroy_context(void **state);

#define assert_ok(context, call) check_status(context, call, QG_OK, "", __FILE__, __LINE__)
#define assert_fails(context, call, status, words)                                                           \
    check_status(context, call, status, words, __FILE__, __LINE__)
void check_status(const qg_context *context, qg_status got, qg_status expected, const char *words,
                  const char *file, int line);

/* Equal bits, except that any NaN equals any NaN. `label` names the case. */
#define assert_same_floats(label, got, expected, count)                                                      \
    check_same_floats(label, got, expected, count, __FILE__, __LINE__)
void check_same_floats(const char *label, const float *got, const float *expected, size_t count,
                       const char *file, int line);

/* |got - expected| <= bound, so that NaN fails. */
#define assert_within(got, expected, bound) check_within(got, expected, bound, __FILE__, __LINE__)
void check_within(double got, double expected, double bound, const char *file, int line);

/* Reports the test as skipped when there is no GPU. */
void skip_without_gpu(qg_context *context);

/* Repeatable bits for building cases; `state` is the seed at first. */
uint64_t next_random(uint64_t *state);

#endif
