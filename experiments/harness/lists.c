#include "harness.h"

typedef const char *text_by_index(size_t index);

static void write_list(FILE *file, const char *heading, text_by_index *name, text_by_index *description)
{
    fprintf(file, "%s:\n", heading);
    for (size_t i = 0; name(i); i++)
        fprintf(file, "  %-12s %s\n", name(i), description(i));
    fputc('\n', file);
}

static void write_variants(FILE *file)
{
    fputs("Libraries' own arithmetic:\n", file);
    const qg_variant *variant;
    for (size_t i = 0; (variant = qg_format_variant(i)); i++)
        fprintf(file, "  %-40s %s (%s)\n", variant->spec, variant->description,
                variant->run_against_library ? "checked against the library" : "follows its source");
    fputc('\n', file);
}

void write_lists(FILE *file)
{
    write_list(file, "Formats", qg_format_name, qg_format_description);
    write_list(file, "Keys of a format", qg_format_key_name, qg_format_key_description);
    write_variants(file);
    write_list(file, "Chips", qg_chip_name, qg_chip_description);
    write_list(file, "Attention recipes", qg_recipe_name, qg_recipe_description);
    write_list(file, "Keys of a recipe", qg_recipe_key_name, qg_recipe_key_description);
    fputs("Distributions:\n ", file);
    for (size_t i = 0; qg_distribution_name(i); i++)
        fprintf(file, " %s", qg_distribution_name(i));
    fputc('\n', file);
}
