/* Ending a run early. The harness never returns an error: it prints one line on stderr and exits. */
#ifndef QG_HARNESS_FAIL_H
#define QG_HARNESS_FAIL_H

#include <stddef.h>

enum { EXIT_FAILED_RUN = 1, EXIT_BAD_USAGE = 2 };

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

_Noreturn void fail(int status, const char *format, ...) PRINTF_LIKE(2);

/* Makes Ctrl-C and its like tidy up before they end the process, and a file size limit a plain error. */
void handle_signals(void);

/* fail() and those signals will delete the file whose path `create` returns. There may be two. */
void create_temporary(const char *(*create)(void));

/* One line on stderr that does not end the run. */
void warn(const char *format, ...) PRINTF_LIKE(1);

/* Returns `pointer`, the result of an allocation, or fails if it is NULL. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* Adds one zeroed item to an array of *count items that only this function has grown. */
void *grow_array(void *items, size_t *count, size_t item_size) __attribute__((returns_nonnull));

#endif
