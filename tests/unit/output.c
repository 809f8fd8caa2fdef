/* Files that appear whole or not at all. */
#include "tests/support/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static qg_status put(qg_context *context, const char *path, const char *text)
{
    qg_output *output;
    qg_status status = qg_output_begin(context, path, &output);
    if (status != QG_OK)
        return status;
    int file = open(qg_output_temporary(output), O_WRONLY);
    assert_true(dprintf(file, "%s", text) > 0 && close(file) == 0);
    return qg_output_commit(context, output);
}

static void assert_holds(const char *path, const char *expected)
{
    char *text = read_file(path, NULL);
    assert_string_equal(text, expected);
    free(text);
}

static mode_t mode_of(const char *path)
{
    struct stat about;
    assert_int_equal(lstat(path, &about), 0);
    return about.st_mode;
}

static void the_older_file_stays_until_the_commit_and_lends_its_mode(void **state)
{
    umask(027);
    assert_ok(*state, put(*state, "a", "old"));
    assert_int_equal(mode_of("a"), S_IFREG | 0640);
    chmod("a", 0604);
    qg_output *output;
    assert_ok(*state, qg_output_begin(*state, "a", &output));
    write_text(qg_output_temporary(output), "half");
    qg_output_discard(output);
    assert_holds("a", "old");
    assert_ok(*state, put(*state, "a", "new"));
    assert_holds("a", "new");
    assert_int_equal(mode_of("a"), S_IFREG | 0604);
    assert_int_equal(count_files("."), 1);
}

static void a_link_stays_and_its_target_changes(void **state)
{
    assert_true(mkdir("in", 0777) == 0 && symlink("in/second", "first") == 0 &&
                symlink("target", "in/second") == 0);
    assert_ok(*state, put(*state, "first", "made"));
    assert_ok(*state, put(*state, "first", "replaced"));
    assert_holds("in/target", "replaced");
    assert_true(S_ISLNK(mode_of("first")) && S_ISLNK(mode_of("in/second")));
}

static void a_pipe_or_a_device_stays_and_gets_the_bytes(void **state)
{
    setenv("TMPDIR", ".", true);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    int reader = open("pipe", O_RDWR);
    assert_ok(*state, put(*state, "pipe", "sent"));
    char got[8] = "";
    assert_true(read(reader, got, sizeof got - 1) == 4 && close(reader) == 0);
    assert_string_equal(got, "sent");
    assert_true(S_ISFIFO(mode_of("pipe")));
    assert_fails(*state, put(*state, "/dev/full", "lost"), QG_IO_ERROR,
                 "cannot write '/dev/full': No space left");
    assert_true(S_ISCHR(mode_of("/dev/full")));
    assert_int_equal(count_files("."), 1);
    unsetenv("TMPDIR");
}

static void an_impossible_path_fails_at_the_start(void **state)
{
    qg_output *output;
    assert_int_equal(symlink("loop", "loop"), 0);
    assert_fails(*state, qg_output_begin(*state, ".", &output), QG_IO_ERROR, "Is a directory");
    assert_fails(*state, qg_output_begin(*state, "gone/a", &output), QG_IO_ERROR, "'gone/a': No such file");
    assert_fails(*state, qg_output_begin(*state, "", &output), QG_IO_ERROR, "No such file");
    assert_fails(*state, qg_output_begin(*state, "loop", &output), QG_IO_ERROR, "symbolic links");
    assert_null(output);
    assert_int_equal(count_files("."), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_older_file_stays_until_the_commit_and_lends_its_mode),
        FOLDER_TEST(a_link_stays_and_its_target_changes),
        FOLDER_TEST(a_pipe_or_a_device_stays_and_gets_the_bytes),
        FOLDER_TEST(an_impossible_path_fails_at_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
