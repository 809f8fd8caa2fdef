/* The quantizer on the CPU. A thread takes a tile of whole blocks, finds their scales, then quantizes it run
 * by run while it is still in cache. */
#include "quant/rotator.h"
#include "quant/short_rows.h"

enum { PREFETCH_BYTES = 8192 };

typedef struct {
    size_t row, rows, column, columns;
    size_t blocks, first_scale;
} tile;

typedef struct {
    /* For each block of the tile. */
    _Alignas(64) int32_t amax[QG_RUN_ROOM];
    float scales[QG_RUN_ROOM], block_factors[QG_RUN_ROOM], block_multipliers[QG_RUN_ROOM];
    /* For each element of a run. */
    float inputs[QG_RUN_ROOM], magnitudes[QG_RUN_ROOM], spread_factors[QG_RUN_ROOM],
        spread_multipliers[QG_RUN_ROOM];
    uint32_t random[QG_RUN];
    qg_by_element factors, multipliers;
    const float *loaded; /* the inputs of a tile that is a single run, once they are read */
    const qg_quantize_job *job;
    const qg_rotator *rotator;
    size_t replaced; /* how many NaN and Inf the rotator turned into 0 in the run last read */
    qg_isa isa;
    const qg_block_kernels *kernels;
    const qg_element_kernels *writer;
    size_t input_size, value_size;
    bool counting, streaming;
    qg_quantize_counts counts;
} worker;

static size_t index_of(const worker *work, size_t row, size_t column)
{
    return row * work->job->quantizer.grid.columns + column;
}

static const char *input_at(const worker *work, size_t row, size_t column)
{
    return (const char *)work->job->input + index_of(work, row, column) * work->input_size;
}

static qg_tensor input_of(const worker *work)
{
    return (qg_tensor){.data = (void *)work->job->input, .type = work->job->input_type};
}

static int32_t range_amax(qg_isa isa, const qg_tensor *input, const qg_rotator *rotator, size_t first,
                          size_t count)
{
    if (rotator)
        return qg_rotated_amax(rotator, input, first, count);
    return QG_CHOOSE_FOR_ISA(isa, qg_block_kernels_for)
        ->amax((const char *)input->data + first * qg_type_size(input->type), input->type, count);
}

static const float *load_run(worker *work, size_t row, size_t column, size_t count)
{
    if (work->loaded)
        return work->loaded;
    if (work->rotator) {
        qg_tensor input = input_of(work);
        work->replaced =
            qg_rotate_range(work->rotator, &input, index_of(work, row, column), count, work->inputs);
        qg_clear_strip(work->inputs + count);
        return work->inputs;
    }
    return work->kernels->load(&work->job->quantizer, input_at(work, row, column), work->job->input_type,
                               count, work->inputs);
}

static void find_amax_of_wide_blocks(worker *work, const tile *part)
{
    size_t width = work->job->quantizer.grid.block_columns;
    qg_tensor input = input_of(work);
    for (size_t block = 0; block < part->blocks; block++) {
        work->amax[block] = 0;
        for (size_t row = part->row; row < part->row + part->rows; row++) {
            int32_t amax = range_amax(work->isa, &input, work->rotator,
                                      index_of(work, row, part->column + block * width),
                                      qg_min_size(width, part->columns - block * width));
            work->amax[block] = qg_max(work->amax[block], amax);
        }
    }
}

static void find_amax(worker *work, const tile *part)
{
    if (part->columns > QG_RUN) {
        find_amax_of_wide_blocks(work, part);
        return;
    }
    const float *values = work->magnitudes;
    if (part->rows == 1) {
        values = work->loaded = load_run(work, part->row, part->column, part->columns);
    } else {
        memset(work->magnitudes, 0, sizeof work->magnitudes);
        for (size_t row = part->row; row < part->row + part->rows; row++)
            work->kernels->raise(load_run(work, row, part->column, part->columns), part->columns,
                                 work->magnitudes);
    }
    work->kernels->block_amax(values, part->columns, work->job->quantizer.grid.block_columns, part->blocks,
                              work->amax);
}

static void scale_blocks(const worker *work, const tile *part, float stretch, float *scales, float *factors)
{
    const qg_scaling *scaling = &work->job->quantizer.scaling;
    work->kernels->block_scales(scaling, work->amax, part->blocks, stretch, scales);
    work->kernels->block_factors(scaling, work->amax, scales, part->blocks, factors);
}

static void measure_errors(worker *work, const tile *part, const float *scales, const float *factors,
                           float *errors)
{
    for (size_t row = part->row; row < part->row + part->rows; row++) {
        qg_run run = {.inputs = load_run(work, row, part->column, part->columns),
                      .factors = {factors, 4},
                      .multipliers = {scales, 4},
                      .count = part->columns};
        work->kernels->add_errors(&work->job->quantizer, &run, errors);
    }
}

static void choose_four_or_six(worker *work, const tile *part)
{
    float scales[QG_RUN / 16], factors[QG_RUN / 16], six[QG_RUN / 16] = {0}, four[QG_RUN / 16] = {0};
    scale_blocks(work, part, 1.5f, scales, factors);
    measure_errors(work, part, work->scales, work->block_factors, six);
    measure_errors(work, part, scales, factors, four);
    for (size_t i = 0; i < part->blocks; i++) {
        int32_t better = four[i] < six[i];
        work->scales[i] = qg_float(qg_select(better, qg_bits(scales[i]), qg_bits(work->scales[i])));
        work->block_factors[i] =
            qg_float(qg_select(better, qg_bits(factors[i]), qg_bits(work->block_factors[i])));
    }
}

static bool needs_multipliers(const worker *work)
{
    return work->job->values || work->counting;
}

static void choose_scales(worker *work, const tile *part)
{
    const qg_quantize_job *job = work->job;
    const qg_scaling *scaling = &job->quantizer.scaling;
    find_amax(work, part);
    scale_blocks(work, part, 1, work->scales, work->block_factors);
    if (job->quantizer.four_over_six)
        choose_four_or_six(work, part);
    if (job->scales)
        work->kernels->store_scales(scaling->type, work->scales, part->blocks,
                                    (char *)job->scales + part->first_scale * qg_scale_size(scaling->type));
    if (needs_multipliers(work))
        work->kernels->block_multipliers(job->quantizer.decoding, work->scales, part->blocks,
                                         work->block_multipliers);
}

static void spread_blocks(worker *work, size_t offset, size_t count)
{
    size_t width = work->job->quantizer.grid.block_columns;
    size_t block = offset ? offset / width : 0, skipped = offset - block * width;
    work->factors =
        work->kernels->spread(work->block_factors + block, width, skipped, count, work->spread_factors);
    if (needs_multipliers(work))
        work->multipliers = work->kernels->spread(work->block_multipliers + block, width, skipped, count,
                                                  work->spread_multipliers);
}

/* How far ahead a later tile's input lies, or 0 near the end of the tensor. */
static size_t prefetch_distance(const worker *work, const tile *part, const char *input)
{
    const qg_quantizer *quantizer = &work->job->quantizer;
    bool in_cache = part->rows > 1 || (part->columns > QG_RUN && !quantizer->uniform);
    size_t distance = in_cache ? part->columns * work->input_size : PREFETCH_BYTES;
    size_t left = (size_t)(input_at(work, quantizer->grid.rows, 0) - input);
    return left > distance + QG_RUN * work->input_size ? distance : 0;
}

static void quantize_run(worker *work, const tile *part, size_t row, size_t column, size_t count)
{
    const qg_quantize_job *job = work->job;
    const qg_quantizer *quantizer = &job->quantizer;
    const qg_grid *grid = &quantizer->grid;
    const char *input = input_at(work, row, column);
    size_t distance = prefetch_distance(work, part, input);
    qg_run run = {.inputs = load_run(work, row, column, count),
                  .factors = work->factors,
                  .multipliers = work->multipliers,
                  .count = count,
                  .random = work->random,
                  .ahead = input + distance,
                  .ahead_size = distance ? work->input_size : 0};
    if (quantizer->stochastic)
        work->kernels->draw(quantizer->key, index_of(work, row, column), count, work->random);
    work->counts.non_finite += work->replaced;
    if (work->counting)
        work->writer->count(quantizer, &run, &work->counts);
    if (job->values) {
        qg_sink sink = {(char *)job->values + index_of(work, row, column) * work->value_size, job->value_type,
                        quantizer->decoding.last, work->streaming};
        work->writer->to_values(quantizer, &run, &sink);
    } else {
        work->writer->to_codes(quantizer, &run,
                               (char *)job->codes + row * grid->row_bytes +
                                   column * (size_t)grid->storage_bits / 8);
    }
}

static void quantize_tile(worker *work, const tile *part)
{
    bool uniform = work->job->quantizer.uniform;
    work->loaded = NULL;
    if (!uniform)
        choose_scales(work, part);
    for (size_t offset = 0; offset < part->columns; offset += QG_RUN) {
        size_t count = qg_min_size(QG_RUN, part->columns - offset);
        if (!uniform)
            spread_blocks(work, offset, count);
        for (size_t row = part->row; row < part->row + part->rows; row++)
            quantize_run(work, part, row, part->column + offset, count);
    }
}

/* A tile starts on a byte of the codes, so with nibbles it may need two blocks. */
static size_t blocks_in_tile(const qg_grid *grid)
{
    size_t least = grid->storage_bits == 4 && grid->block_columns % 2 ? 2 : 1;
    return qg_max_size(QG_RUN / grid->block_columns / least, 1) * least;
}

static void start_worker(worker *work)
{
    const qg_quantizer *quantizer = &work->job->quantizer;
    if (!quantizer->uniform)
        return;
    work->block_factors[0] = quantizer->uniform_factor;
    work->block_multipliers[0] = quantizer->uniform_scale;
    spread_blocks(work, 0, qg_min_size(QG_RUN, quantizer->grid.columns));
}

/* This and quantize_short_rows() share their loop among the calling team. */
static void quantize_tiles(worker *work)
{
    const qg_quantizer *quantizer = &work->job->quantizer;
    const qg_grid *grid = &quantizer->grid;
    size_t blocks = blocks_in_tile(grid), height = quantizer->uniform ? 1 : grid->block_rows;
    size_t width = quantizer->uniform ? QG_ELEMENTS_FOR_A_THREAD : blocks * grid->block_columns;
    size_t bands = qg_divide_up(grid->rows, height), across = qg_divide_up(grid->columns, width);
    work->streaming = grid->rows * grid->columns * work->value_size >= QG_STREAMING_BYTES;
    start_worker(work);
#pragma omp for collapse(2) nowait
    for (size_t band = 0; band < bands; band++) {
        for (size_t step = 0; step < across; step++) {
            tile part = {.row = band * height,
                         .rows = qg_min_size(height, grid->rows - band * height),
                         .column = step * width,
                         .columns = qg_min_size(width, grid->columns - step * width),
                         .blocks = qg_min_size(blocks, grid->scale_columns - step * blocks),
                         .first_scale = band * grid->scale_columns + step * blocks};
            quantize_tile(work, &part);
        }
    }
    work->writer->finish_streaming();
}

static void draw_for_short_rows(worker *work, size_t columns, size_t width, size_t row, size_t rows)
{
    _Alignas(64) uint32_t random[QG_RUN];
    work->kernels->draw(work->job->quantizer.key, row * columns, rows * columns, random);
    qg_copy_rows(work->random, width * sizeof *random, random, columns * sizeof *random, rows);
}

static void quantize_short_rows(worker *work, const qg_short_rows *plan)
{
    const qg_quantize_job *job = work->job;
    const qg_grid *grid = &job->quantizer.grid;
    size_t input_row = grid->columns * work->input_size, value_row = grid->columns * work->value_size;
    size_t code_row = grid->row_bytes, padded_row = plan->width * (size_t)grid->storage_bits / 8;
    bool has_spare_nibble = grid->storage_bits == 4 && grid->columns % 2;
    _Alignas(64) char inputs[QG_RUN * sizeof(double)] = {0}, results[QG_RUN * sizeof(double)];
    qg_quantize_job padded = *job;
    padded.quantizer.grid = plan->grid;
    padded.quantizer.stochastic = false; /* Its bits follow the indexes without padding, so are drawn here. */
    padded.input = inputs;
    padded.codes = results;
    padded.values = job->values ? results : NULL;
    work->job = &padded;
    start_worker(work);
#pragma omp for nowait
    for (size_t row = 0; row < grid->rows; row += plan->rows) {
        size_t rows = qg_min_size(plan->rows, grid->rows - row);
        qg_copy_rows(inputs, plan->width * work->input_size, (const char *)job->input + row * input_row,
                     input_row, rows);
        if (job->quantizer.stochastic)
            draw_for_short_rows(work, grid->columns, plan->width, row, rows);
        quantize_tile(work, &(tile){.rows = 1,
                                    .columns = rows * plan->width,
                                    .blocks = rows * grid->scale_columns,
                                    .first_scale = row * grid->scale_columns});
        if (job->values) {
            qg_copy_rows((char *)job->values + row * value_row, value_row, results,
                         plan->width * work->value_size, rows);
            continue;
        }
        for (size_t i = 0; i < rows && has_spare_nibble; i++)
            results[i * padded_row + code_row - 1] &= 0xF;
        qg_copy_rows((char *)job->codes + row * code_row, code_row, results, padded_row, rows);
    }
    work->job = job;
}

void qg_cpu_quantize(qg_context *context, const qg_quantize_job *job, const qg_rotator *rotator,
                     qg_quantize_counts *counts)
{
    const qg_quantizer *quantizer = &job->quantizer;
    const qg_grid *grid = &quantizer->grid;
    qg_short_rows plan = qg_plan_short_rows(grid, quantizer->uniform);
    size_t saturated = 0, flushed = 0, non_finite = 0;
    if (quantizer->uniform && job->scales)
        qg_store_scale(job->scales, quantizer->scaling.type, 0, quantizer->uniform_scale);
#pragma omp parallel num_threads(qg_team_size(context, grid->rows * grid->columns / QG_ELEMENTS_FOR_A_THREAD)) reduction(+ : saturated, flushed, non_finite)
    {
        worker work = {.job = job,
                       .rotator = rotator,
                       .isa = context->isa,
                       .kernels = QG_CHOOSE_FOR_ISA(context->isa, qg_block_kernels_for),
                       .writer = QG_CHOOSE_FOR_ISA(context->isa, qg_element_kernels_for),
                       .input_size = qg_type_size(job->input_type),
                       .value_size = qg_type_size(job->value_type),
                       .counting = counts != NULL};
        if (plan.width && !rotator) /* Padding would shift the groups. */
            quantize_short_rows(&work, &plan);
        else
            quantize_tiles(&work);
        saturated += work.counts.saturated;
        flushed += work.counts.flushed;
        non_finite += work.counts.non_finite;
    }
    if (counts)
        *counts = (qg_quantize_counts){counts->saturated + saturated, counts->flushed + flushed,
                                       counts->non_finite + non_finite};
}

int32_t qg_cpu_amax(qg_context *context, const qg_tensor *input, const qg_rotator *rotator)
{
    size_t count = qg_count(&input->shape);
    int32_t amax = 0;
#pragma omp parallel for num_threads(qg_team_size(context, count / QG_ELEMENTS_FOR_A_THREAD))                \
    reduction(max                                                                                            \
              : amax)
    for (size_t first = 0; first < count; first += QG_ELEMENTS_FOR_A_THREAD)
        amax = qg_max(amax, range_amax(context->isa, input, rotator, first,
                                       qg_min_size(QG_ELEMENTS_FOR_A_THREAD, count - first)));
    return amax;
}
