#include "tests/fuzz/fuzzing.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    write_sample_files();
    return seed_with_texts(sample_sources);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_text(source_violation, data, size);
}
