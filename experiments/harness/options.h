/* Command-line options as rows of data, from which both the parser and --help are made. */
#ifndef QG_HARNESS_OPTIONS_H
#define QG_HARNESS_OPTIONS_H

#include <stdbool.h>

#include "text.h"

/* Set exactly one target; what it holds beforehand is the default. Only a list may be given twice. */
typedef struct {
    const char *name;  /* without the dashes */
    const char *value; /* its name in --help; NULL for a flag; for a choice, the choices as "first|second" */
    const char *help;
    bool required;

    bool *flag;
    const char **text;
    text_list *list;
    size_t *number;
    size_t *choice; /* the index of the one given */
} option;

typedef struct {
    option *items;
    size_t count;
} option_list;

/* `rows` ends with a zeroed row, or is NULL. */
void options_add(option_list *options, const option *rows);

/* Fills the targets, and puts other words in `operands`, or refuses them if that is NULL. */
void options_parse(const option_list *options, int argc, char **argv, text_list *operands);

/* Fails if a required text or list was not given. Apart from parsing, so that --help can come between. */
void options_require(const option_list *options);

void options_write_help(FILE *file, const option_list *options);

#endif
