#include "progress.h"

#include <math.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "text.h"

enum { BAR_WIDTH = 24 };
static const double FIRST_DELAY = 0.3, REDRAW_DELAY = 0.1; /* seconds */

static struct {
    bool on_terminal;
    volatile sig_atomic_t visible;
    double total, finished, step, fraction;
    double started, next_draw;
    char label[128];
} bar;

void progress_begin(double total)
{
    bar.on_terminal = isatty(STDERR_FILENO);
    bar.total = total;
    bar.finished = bar.step = bar.fraction = 0;
    bar.started = omp_get_wtime();
    bar.next_draw = bar.started + FIRST_DELAY;
}

static void draw(double done)
{
    /* A step may be several library calls, each of which counts from zero: never move back. */
    bar.fraction = fmin(1, fmax(bar.fraction, done / bar.total));
    double now = omp_get_wtime();
    if (!bar.on_terminal || now < bar.next_draw)
        return;
    bar.next_draw = now + REDRAW_DELAY;
    bar.visible = 1;
    /* With wrapping off, a narrow terminal cuts the line rather than scrolling. */
    char cells[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++)
        cells[i] = i < bar.fraction * BAR_WIDTH ? '#' : '.';
    fprintf(stderr, "\r\033[?7l[%s] %3.0f%% %4.0f s  ", cells, 100 * bar.fraction, now - bar.started);
    write_printable(stderr, bar.label, NULL);
    fputs("\033[K\033[?7h", stderr);
}

void progress_step(const char *label, double work)
{
    bar.finished += bar.step;
    bar.step = work;
    snprintf(bar.label, sizeof bar.label, "%s", label);
    draw(bar.finished);
}

void progress_within_step(void *user, size_t done, size_t total)
{
    (void)user;
    if (total > 0)
        draw(bar.finished + bar.step * (double)done / (double)total);
}

void progress_clear(void)
{
    static const char erase[] = "\r\033[K\033[?7h";
    if (bar.visible && write(STDERR_FILENO, erase, sizeof erase - 1) > 0)
        bar.visible = 0;
}
