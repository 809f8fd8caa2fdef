/* What each libFuzzer target is made of. It runs in a folder of its own, which has the folder `corpus`. */
#ifndef QG_TESTS_FUZZING_H
#define QG_TESTS_FUZZING_H

#include "tests/support/files.h"
#include "tests/support/properties.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(property *violation_of, const char *text)
{
    qg_context *context = qg_context_create();
    qg_set_threads(context, 1);
    size_t accepted = 0;
    const char *violation = violation_of(context, text, &accepted);
    if (violation) {
        fprintf(stderr, "broken: %s\n", violation);
        abort();
    }
    qg_context_destroy(context);
}

static inline int fuzz_text(property *violation_of, const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    require(violation_of, text);
    free(text);
    return 0;
}

static inline int fuzz_file(const char *path, const uint8_t *data, size_t size)
{
    write_file(path, data, size);
    require(source_violation, path);
    return 0;
}

static inline int seed_with_texts(const char *const *texts)
{
    for (char path[] = "corpus/a"; *texts; texts++, path[sizeof path - 2]++)
        write_text(path, *texts);
    return 0;
}

static inline int seed_with_files(const char *pattern)
{
    write_sample_files();
    glob_t samples;
    glob(pattern, 0, NULL, &samples);
    char path[] = "corpus/a";
    for (size_t i = 0; i < samples.gl_pathc; i++, path[sizeof path - 2]++)
        rename(samples.gl_pathv[i], path);
    globfree(&samples);
    return 0;
}

#endif
