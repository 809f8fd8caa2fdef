#include "tests/support/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#undef fail /* cmocka's; the harness has its own */
#include "experiments/harness/options.h"
#include "experiments/harness/table.h"

static char written[1024];

static FILE *capture_text(void)
{
    written[0] = '\0';
    return fmemopen(written, sizeof written, "w");
}

static void assert_wrote(FILE *file, const char *expected)
{
    fclose(file);
    assert_string_equal(written, expected);
}

static void csv_text_stays_text(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"plain `name`", "plain `name`"},
        {"", ""},
        {"a,b", "\"a,b\""},
        {"say \"hi\"", "\"say \"\"hi\"\"\""},
        {"two\nlines", "\"two\nlines\""},
        {"=1+1", "'=1+1"},
        {" @SUM(1,2)", "\"' @SUM(1,2)\""},
        {"+x", "'+x"},
        {"-x", "'-x"},
        {"x;=1", "\"x;=1\""},
        {"\t=1\r", "\\x09=1\\x0d"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FILE *file = capture_text();
        write_csv_text(file, cases[i][0]);
        assert_wrote(file, cases[i][1]);
    }
}

static void terminals_get_no_control_characters(void **state)
{
    (void)state;
    FILE *file = capture_text();
    /* An accent, a wide character, ESC, the one-character CSI, a stray byte, and a sequence cut short. */
    assert_int_equal(write_printable(file, "é漢\033\xc2\x9b\xff\xe6", NULL), 1 + 2 + 5 * 4);
    assert_wrote(file, "é漢\\x1b\\xc2\\x9b\\xff\\xe6");
}

static void commands_are_quoted_for_a_shell(void **state)
{
    (void)state;
    const char *words[] = {"qg-gemm", "--x", "a b.h5:/x", "", "it's $HOME"};
    char *command = shell_command(COUNT_OF(words), words);
    assert_string_equal(command, "qg-gemm --x 'a b.h5:/x' '' 'it'\\''s $HOME'");
    free(command);
}

static table example_table(void)
{
    table results = {0};
    table_row(&results);
    table_text(&results, "name", "漢");
    table_number(&results, "error", 0.1);
    table_row(&results);
    table_text(&results, "name", "longer");
    table_number(&results, "error", -NAN);
    table_count(&results, "count", 1ULL << 40);
    table_row(&results);
    table_fixed(&results, "error", 1 / 3.0, 2);
    table_text(&results, "name", "x");
    return results;
}

static void one_table_gives_both_forms(void **state)
{
    (void)state;
    table results = example_table();
    FILE *file = capture_text();
    table_write_aligned(file, &results, NULL, (row_filter){0});
    assert_wrote(file, "name        error          count\n"
                       "漢      1.000e-01\n"
                       "longer        nan  1099511627776\n"
                       "x            0.33\n");
    file = capture_text();
    table_write_aligned(file, &results, "error name", (row_filter){"name", "x"});
    assert_wrote(file, "error  name\n 0.33  x\n");
    file = capture_text();
    table_write_csv(file, &results, true);
    assert_wrote(file, "name,error,count\n漢,0.1,\nlonger,nan,1099511627776\nx,0.3333333333333333,\n");
    table_free(&results);
}

static void csv_numbers_read_back_exactly(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 1000; i++) {
        double number = i == 0 ? -INFINITY : ldexp((double)next_random(&seed), 2 * i - 1100);
        table results = {0};
        table_row(&results);
        table_number(&results, "number", number);
        FILE *file = capture_text();
        table_write_csv(file, &results, false);
        fclose(file);
        assert_true(strtod(written, NULL) == number);
        table_free(&results);
    }
}

static void ranking_is_stable_with_nan_first(void **state)
{
    (void)state;
    const double errors[] = {1, 3, NAN, 1, INFINITY, 3, NAN};
    table results = {0};
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        table_row(&results);
        table_count(&results, "place", i);
        table_number(&results, "error", errors[i]);
    }
    table_rank(&results, "error");
    const size_t expected[] = {2, 6, 4, 1, 5, 0, 3};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(table_cell(&results, i, "place").number, expected[i]);
    table_free(&results);
}

static void options_fill_their_targets_and_the_help(void **state)
{
    (void)state;
    struct {
        bool fast;
        const char *name;
        size_t rows, side;
        text_list formats, operands;
    } got = {.name = "default"};
    const option rows[] = {
        {"fast", NULL, "hurry", .flag = &got.fast},
        {"name", "TEXT", "call it so", .text = &got.name},
        {"rows", "N", "this many", .number = &got.rows},
        {"side", "left-hand|left|right-hand", "which", .choice = &got.side},
        {"format", "SPEC", "may repeat", .list = &got.formats},
        {0},
    };
    option_list options = {0};
    options_add(&options, rows);
    char *argv[] = {"tool",   "one",      "--format=a", "--side", "left", "--rows=5000000000",
                    "--fast", "--format", "b",          "--",     "--two"};
    options_parse(&options, COUNT_OF(argv), argv, &got.operands);
    assert_true(got.fast);
    assert_string_equal(got.name, "default");
    assert_int_equal(got.rows, 5000000000);
    assert_int_equal(got.side, 1);
    assert_int_equal(got.formats.count, 2);
    assert_string_equal(got.formats.items[1], "b");
    assert_int_equal(got.operands.count, 2);
    assert_string_equal(got.operands.items[1], "--two");

    FILE *file = capture_text();
    options_write_help(file, &(option_list){options.items + 2, 2});
    assert_wrote(file, "  --rows N                    this many\n"
                       "  --side left-hand|left|right-hand\n"
                       "                              which\n");
    text_list_free(&got.formats);
    text_list_free(&got.operands);
    free(options.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(csv_text_stays_text),
        cmocka_unit_test(terminals_get_no_control_characters),
        cmocka_unit_test(commands_are_quoted_for_a_shell),
        cmocka_unit_test(one_table_gives_both_forms),
        cmocka_unit_test(csv_numbers_read_back_exactly),
        cmocka_unit_test(ranking_is_stable_with_nan_first),
        cmocka_unit_test(options_fill_their_targets_and_the_help),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
