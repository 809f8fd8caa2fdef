/* Users' text, kept as text wherever it is shown. */
#ifndef QG_HARNESS_TEXT_H
#define QG_HARNESS_TEXT_H

#include <stdio.h>

#include "fail.h"

/* Strings that the list does not own. */
typedef struct {
    const char **items;
    size_t count;
} text_list;

void text_list_add(text_list *list, const char *text);
/* The index of `text`, which is added if it is new. */
size_t text_list_intern(text_list *list, const char *text);
void text_list_free(text_list *list);

/* The caller frees the result. */
char *format_text(const char *format, ...) PRINTF_LIKE(1);

/* Writes UTF-8 text with each byte of a control character or of a broken sequence as \xNN, and returns its
 * width in a terminal. `special`, if given, sees each ASCII character first and may return other text for it.
 * With a NULL file this only measures. */
size_t write_printable(FILE *file, const char *text, const char *(*special)(char));

/* One CSV field, quoted where needed. Text that a spreadsheet would run as a formula gets a leading '. */
void write_csv_text(FILE *file, const char *text);

/* The words as a POSIX shell command line. The caller frees the result. */
char *shell_command(size_t count, const char *const *words);

#endif
