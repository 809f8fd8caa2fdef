#include "tests/support/testing.h"

#include "core/bits.h"

#include <math.h>

int create_context(void **state)
{
    *state = qg_context_create();
    return *state == NULL;
}

int destroy_context(void **state)
{
    qg_context_destroy(*state);
    return 0;
}

void check_status(const qg_context *context, qg_status got, qg_status expected, const char *words,
                  const char *file, int line)
{
    if (got == expected && strstr(qg_last_error(context), words))
        return;
    print_error("status %d \"%s\", expected %d \"%s\"\n", got, qg_last_error(context), expected, words);
    _fail(file, line);
}

void check_same_floats(const char *label, const float *got, const float *expected, size_t count,
                       const char *file, int line)
{
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        if (qg_bits(got[i]) == qg_bits(expected[i]) || (isnan(got[i]) && isnan(expected[i])))
            continue;
        if (wrong++ == 0)
            print_error("%s: [%zu] is %a, expected %a\n", label, i, got[i], expected[i]);
    }
    if (wrong) {
        print_error("%s: %zu of %zu differ\n", label, wrong, count);
        _fail(file, line);
    }
}

void check_within(double got, double expected, double bound, const char *file, int line)
{
    if (!(fabs(got - expected) <= bound)) {
        print_error("%.9g is not within %.3g of %.9g\n", got, bound, expected);
        _fail(file, line);
    }
}

void skip_without_gpu(qg_context *context)
{
    if (!qg_gpu_find(context))
        skip();
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    uint64_t mixed = (*state ^ *state >> 32) * 0xD6E8FEB86659FD93u;
    return mixed ^ mixed >> 32;
}
