/* Valid inputs, damaged at random. `make fuzz` searches further for the same properties. */
#include "tests/support/files.h"
#include "tests/support/properties.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROOM = 1024, ROUNDS = 400 };

/* Digits go to digits, so that much of the damage gets past the syntax. */
static size_t damage(char *data, size_t size, uint64_t *seed)
{
    static const char symbols[] = "0123456789:x=,.-(){}[]'\" ";
    for (uint64_t edits = 1 + next_random(seed) % 2; edits && size; edits--) {
        size_t at = next_random(seed) % size;
        uint64_t kind = next_random(seed) % 6, pick = next_random(seed);
        if (kind == 0) {
            data[at] = (char)pick;
        } else if (kind == 1) {
            memmove(data + at, data + at + 1, --size - at);
        } else if (kind == 2) {
            memmove(data + at + 1, data + at, size++ - at);
            data[at] = symbols[pick % (sizeof symbols - 1)];
        } else {
            while (at + 1 < size && (data[at] < '0' || data[at] > '9'))
                at++;
            data[at] = symbols[pick % 10];
        }
    }
    return size;
}

static void check_text(qg_context *context, const char *valid, property *violation_of)
{
    size_t accepted = 0, length = strlen(valid);
    assert_null(violation_of(context, valid, &accepted));
    assert_int_equal(accepted, 1);
    uint64_t seed = 1;
    for (size_t round = 0; round < ROUNDS; round++) {
        char text[ROOM];
        text[damage(memcpy(text, valid, length + 1), length, &seed)] = '\0';
        const char *violation = violation_of(context, text, &accepted);
        if (violation)
            fail_msg("'%s' breaks: %s", text, violation);
    }
}

static void any_source_text_is_read_or_refused(void **state)
{
    write_sample_files();
    for (const char *const *text = sample_sources; *text; text++)
        check_text(*state, *text, source_violation);
}

static void any_spec_is_parsed_or_refused(void **state)
{
    for (const char *const *text = sample_specs; *text; text++)
        check_text(*state, *text, spec_violation);
}

static void check_file(qg_context *context, const char *path)
{
    size_t size, accepted = 0;
    char *valid = read_file(path, &size), data[ROOM];
    assert_null(source_violation(context, path, &accepted));
    assert_int_equal(accepted, 1);
    for (size_t kept = size; kept-- > 0;) {
        assert_int_equal(truncate(path, (off_t)kept), 0);
        assert_refused(context, path, QG_BAD_DATA, path);
    }
    uint64_t seed = 1;
    for (size_t round = 0; round < ROUNDS; round++) {
        write_file(path, data, damage(memcpy(data, valid, size), size, &seed));
        const char *violation = source_violation(context, path, &accepted);
        if (violation)
            fail_msg("round %zu on %s breaks: %s", round, path, violation);
    }
    free(valid);
}

static void any_file_is_read_or_refused_and_a_cut_one_is_refused(void **state)
{
    write_sample_files();
    glob_t samples;
    assert_int_equal(glob("*", 0, NULL, &samples), 0);
    for (size_t i = 0; i < samples.gl_pathc; i++)
        check_file(*state, samples.gl_pathv[i]);
    globfree(&samples);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(any_source_text_is_read_or_refused),
        CONTEXT_TEST(any_spec_is_parsed_or_refused),
        FOLDER_TEST(any_file_is_read_or_refused_and_a_cut_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
