#include "harness.h"

typedef const char *text_by_index(size_t index);

static void write_list(FILE *file, const char *heading, text_by_index *name, text_by_index *description)
{
    fprintf(file, "%s:\n", heading);
    for (size_t i = 0; name(i); i++)
        fprintf(file, "  %-20s%s\n", name(i), description(i));
    fputc('\n', file);
}

void write_lists(FILE *file)
{
    write_list(file, "Chips", qg_chip_name, qg_chip_description);
    fputs("Distributions:\n ", file);
    for (size_t i = 0; qg_distribution_name(i); i++)
        fprintf(file, " %s", qg_distribution_name(i));
    fputc('\n', file);
}
