#include "capture.h"

#include <stdlib.h>
#include <string.h>

#include "harness.h"

static const size_t MISSING = SIZE_MAX;

static capture_layer *layer_named(capture *model, const char *name, size_t length)
{
    for (size_t i = model->count; i-- > 0;)
        if (strncmp(model->layers[i].name, name, length) == 0 && !model->layers[i].name[length])
            return &model->layers[i];
    model->layers = grow_array(model->layers, &model->count, sizeof *model->layers);
    capture_layer *layer = &model->layers[model->count - 1];
    *layer = (capture_layer){allocated(strndup(name, length)), {MISSING, MISSING, MISSING}};
    return layer;
}

static void find_layers(capture *model, const char *operands)
{
    for (size_t i = 0; i < qg_source_count(model->source); i++) {
        const qg_source_entry *entry = qg_source_entry_at(model->source, i);
        size_t length = strlen(entry->name);
        if (entry->skipped || length < 3 || !strchr("./", entry->name[length - 2]))
            continue;
        const char *letter = strchr(operands, entry->name[length - 1]);
        if (letter)
            layer_named(model, entry->name, length - 2)->entries[letter - operands] = i;
    }
}

capture capture_open(const char *text, const char *operands)
{
    capture model = {.source = run_open(text, 0)};
    find_layers(&model, operands);
    if (model.count == 0)
        fail(EXIT_FAILED_RUN, "'%s' is not a capture of such layers: it has no tensor named LAYER.%c", text,
             operands[0]);
    size_t kept = 0;
    for (size_t i = 0; i < model.count; i++) {
        for (size_t operand = 0; operands[operand]; operand++)
            if (model.layers[i].entries[operand] == MISSING)
                fail(EXIT_FAILED_RUN,
                     "'%s' has no floating-point tensor '%s.%c' to go with the rest of that layer", text,
                     model.layers[i].name, operands[operand]);
        if (run_has_item(i))
            model.layers[kept++] = model.layers[i];
        else
            free(model.layers[i].name);
    }
    model.count = kept;
    return model;
}

void capture_close(capture *model)
{
    for (size_t i = 0; i < model->count; i++)
        free(model->layers[i].name);
    free(model->layers);
    qg_source_close(model->source);
}

const qg_shape *capture_shape(const capture *model, size_t layer, size_t operand)
{
    return &qg_source_entry_at(model->source, model->layers[layer].entries[operand])->shape;
}

qg_tensor capture_read(const capture *model, size_t layer, size_t operand)
{
    qg_tensor tensor;
    check(qg_source_read(run.context, model->source, model->layers[layer].entries[operand], &tensor));
    return tensor;
}
