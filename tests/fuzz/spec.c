#include "tests/fuzz/fuzzing.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    return seed_with_texts(sample_specs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_text(spec_violation, data, size);
}
