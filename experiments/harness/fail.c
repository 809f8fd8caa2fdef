#include "fail.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress.h"
#include "text.h"

static _Atomic(char *) temporaries[2]; /* the dump and the plot */
static atomic_bool creating;
static atomic_int postponed_signal;

static void remove_temporaries(void)
{
    for (size_t i = 0; i < COUNT_OF(temporaries) && temporaries[i]; i++)
        unlink(temporaries[i]);
}

static void end_by_signal(int number)
{
    postponed_signal = number;
    if (creating) /* The file may exist, but its name is not known yet. */
        return;
    remove_temporaries();
    progress_clear();
    signal(number, SIG_DFL);
    raise(number);
}

void handle_signals(void)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(endings[i], &(struct sigaction){.sa_handler = end_by_signal}, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, gnuplot's status would be lost. */
}

void create_temporary(const char *(*create)(void))
{
    creating = true;
    temporaries[temporaries[0] != NULL] = allocated(strdup(create()));
    creating = false;
    if (postponed_signal)
        end_by_signal(postponed_signal);
}

static void say(const char *format, va_list arguments)
{
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    progress_clear();
    fprintf(stderr, "%s: ", program_invocation_short_name);
    write_printable(stderr, message, NULL);
    fputc('\n', stderr);
}

void fail(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    remove_temporaries();
    /* Not exit(): HDF5's exit handler would try to finish the file that is being abandoned. */
    _exit(status);
}

void warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void *allocated(void *pointer)
{
    if (!pointer)
        fail(EXIT_FAILED_RUN, "out of memory");
    return pointer;
}

void *grow_array(void *items, size_t *count, size_t item_size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if ((*count & (*count - 1)) == 0)
        items = allocated(reallocarray(items, *count ? 2 * *count : 1, item_size));
    memset((char *)items + *count * item_size, 0, item_size);
    ++*count;
    return items;
}
