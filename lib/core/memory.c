/* Allocation that refuses at once what the kernel would grant and later kill the process for. */
#include "core/context.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, WORTH_CHECKING = 64 << 20 };

/* The number after `label` at the start of a line, or NaN if the file does not give one. */
static double number_in_file(const char *folder, const char *name, const char *label)
{
    char line[PATH_MAX];
    double number = NAN;
    FILE *file = snprintf(line, sizeof line, "%s/%s", folder, name) < PATH_MAX ? fopen(line, "re") : NULL;
    if (!file)
        return number;
    while (isnan(number) && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *start = line + strlen(label), *end;
        double value = strtod(start, &end);
        if (end != start)
            number = value;
    }
    fclose(file);
    return number;
}

/* Containers, Slurm and systemd each set their limit at a different depth. Cached files can be dropped. */
double qg_cgroup_room(const char *mount, const char *membership)
{
    char folder[PATH_MAX], *line = NULL;
    size_t size, top = strlen(mount);
    snprintf(folder, sizeof folder, "%s/", mount);
    FILE *file = fopen(membership, "re");
    while (file && getline(&line, &size, file) > 0)
        if (strncmp(line, "0::", 3) == 0)
            snprintf(folder, sizeof folder, "%s%.*s/", mount, (int)strcspn(line + 3, "\n"), line + 3);
    free(line);
    if (file)
        fclose(file);
    double room = INFINITY;
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = '\0';
        double used = fmax(number_in_file(folder, "memory.stat", "anon "), 0);
        room = fmin(room, number_in_file(folder, "memory.max", "") - used);
    }
    return room;
}

qg_status qg_require_memory(qg_context *context, double bytes)
{
    if (bytes < WORTH_CHECKING)
        return QG_OK;
    double available = fmin(1024 * number_in_file("/proc", "meminfo", "MemAvailable:"),
                            qg_cgroup_room("/sys/fs/cgroup", "/proc/self/cgroup"));
    if (bytes > available)
        return QG_FAIL(context, QG_OUT_OF_MEMORY,
                       "not enough memory: this needs %.4g GiB, and %.4g GiB is free", bytes * 0x1p-30,
                       available * 0x1p-30);
    return QG_OK;
}

void *qg_allocate(qg_context *context, size_t count, size_t size)
{
    double wanted = (double)count * (double)size;
    if (qg_require_memory(context, wanted) != QG_OK)
        return NULL;
    void *memory = NULL;
    if (wanted < (double)(SIZE_MAX / 2)) {
        size_t alignment = count * size >= 2 * HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
        size_t bytes = qg_round_up(qg_max_size(count * size, 1), alignment);
        memory = aligned_alloc(alignment, bytes);
        /* Faulting in small pages takes longer than quantizing what they hold. */
        if (memory && alignment == HUGE_PAGE)
            madvise(memory, bytes, MADV_HUGEPAGE);
    }
    if (!memory)
        qg_set_error(context, "not enough memory: could not allocate %.4g GiB", wanted * 0x1p-30);
    return memory;
}
