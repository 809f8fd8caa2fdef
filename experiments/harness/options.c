#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CODE = 256, HELP_COLUMN = 30 }; /* getopt_long returns FIRST_CODE + the row's index */

void options_add(option_list *options, const option *rows)
{
    for (; rows && rows->name; rows++) {
        options->items = grow_array(options->items, &options->count, sizeof *rows);
        options->items[options->count - 1] = *rows;
    }
}

static size_t parse_number(const option *row, const char *text)
{
    char *end;
    errno = 0;
    size_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        fail(EXIT_BAD_USAGE, "--%s needs a whole number, not '%s'", row->name, text);
    return number;
}

static size_t parse_choice(const option *row, const char *text)
{
    const char *choice = row->value;
    for (size_t index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(text) && strncmp(choice, text, length) == 0)
            return index;
        choice += length + (choice[length] == '|');
    }
    fail(EXIT_BAD_USAGE, "--%s must be one of %s, not '%s'", row->name, row->value, text);
}

static void store(const option *row, const char *text)
{
    if (row->flag)
        *row->flag = true;
    else if (!*text)
        fail(EXIT_BAD_USAGE, "--%s has an empty value", row->name);
    else if (row->text)
        *row->text = text;
    else if (row->list)
        text_list_add(row->list, text);
    else if (row->number)
        *row->number = parse_number(row, text);
    else
        *row->choice = parse_choice(row, text);
}

_Noreturn static void refuse(const option_list *options, const char *word)
{
    if (optopt >= FIRST_CODE) {
        const option *row = &options->items[optopt - FIRST_CODE];
        fail(EXIT_BAD_USAGE, "--%s %s%s", row->name, row->value ? "needs a value: " : "takes no value",
             row->value ? row->value : "");
    }
    char letter[] = {'-', (char)optopt, '\0'};
    fail(EXIT_BAD_USAGE, "unknown option '%s'; see --help", optopt ? letter : word);
}

void options_parse(const option_list *options, int argc, char **argv, text_list *operands)
{
    struct option *known = allocated(calloc(options->count + 1, sizeof *known));
    bool *given = allocated(calloc(options->count + 1, sizeof *given));
    for (size_t i = 0; i < options->count; i++)
        known[i] = (struct option){options->items[i].name, options->items[i].value != NULL, NULL,
                                   FIRST_CODE + (int)i};
    optind = opterr = 0;
    for (int code; (code = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (code < FIRST_CODE)
            refuse(options, argv[optind - 1]);
        const option *row = &options->items[code - FIRST_CODE];
        if (given[code - FIRST_CODE] && !row->list && !row->flag)
            fail(EXIT_BAD_USAGE, "--%s is given twice", row->name);
        given[code - FIRST_CODE] = true;
        store(row, optarg);
    }
    for (; optind < argc; optind++) {
        if (!operands)
            fail(EXIT_BAD_USAGE, "unexpected argument '%s'; see --help", argv[optind]);
        text_list_add(operands, argv[optind]);
    }
    free(known);
    free(given);
}

void options_require(const option_list *options)
{
    for (size_t i = 0; i < options->count; i++) {
        const option *row = &options->items[i];
        if (row->required && (row->list ? row->list->count == 0 : !*row->text))
            fail(EXIT_BAD_USAGE, "--%s %s is required; see --help", row->name, row->value);
    }
}

void options_write_help(FILE *file, const option_list *options)
{
    for (size_t i = 0; i < options->count; i++) {
        const option *row = &options->items[i];
        int width =
            fprintf(file, "  --%s%s%s", row->name, row->value ? " " : "", row->value ? row->value : "");
        if (width + 2 > HELP_COLUMN) {
            fputc('\n', file);
            width = 0;
        }
        fprintf(file, "%*s%s\n", HELP_COLUMN - width, "", row->help);
    }
}
