/* Attention on the GPU against the CPU: every bit of `real`, and the reference to rounding error. An argument
 * picks tests by a pattern of their names. With QG_RECORD=FILE, the recording that tests/unit replays is made
 * anew. */
#include "attn/hopper.h"
#include "tests/support/attention_cases.h"
#include "tests/support/tensors.h"

#include <stdio.h>
#include <stdlib.h>

static const attention_setting decoding = {"decoding",    3,      4, 1, 1, 777, {.causal = true},
                                           NORMAL_INPUTS, QG_FP16};
static const attention_setting sampled = {
    "sampled", 1, 2, 1, 900, 600, {.causal = true, .rows = 201}, OUTLIER_INPUTS, QG_F32};
static const attention_setting one_key = {"one key", 1, 1, 1, 5, 1, {0}, NORMAL_INPUTS, QG_F64};
static const attention_setting many_tasks = {"many tasks",  3,      24, 6, 600, 600, {.causal = true},
                                             NORMAL_INPUTS, QG_BF16};
static const attention_setting many_pairs = {"many pairs", 2, 40, 20, 500, 300, {0}, NORMAL_INPUTS, QG_BF16};
static const attention_setting odd_pairs = {"odd pairs", 1, 1, 1, 12600, 300, {0}, NORMAL_INPUTS, QG_BF16};
static const attention_setting long_keys = {"long", 1, 2, 1, 100, 16403, {0}, SHIFTED_INPUTS, QG_BF16};
static const attention_setting extreme_settings[] = {
    {"zero Q", 1, 1, 1, 9, 140, {.causal = true}, ZERO_Q, QG_BF16},
    {"zero K", 1, 1, 1, 9, 140, {.causal = true}, ZERO_K, QG_BF16},
    {"zero V", 1, 1, 1, 9, 140, {.causal = true}, ZERO_V, QG_BF16},
    {"zero V, where a query sees key 0 alone", 1, 1, 1, 9, 9, {.causal = true}, ZERO_V, QG_BF16},
    {"P past fp16's range", 1, 1, 1, 99, 300, {.scale = 30}, HUGE_INPUTS, QG_BF16},
    {"huge", 1, 1, 1, 99, 300, {.causal = true}, HUGE_INPUTS, QG_BF16},
    {"no keys", 1, 1, 1, 9, 0, {0}, NORMAL_INPUTS, QG_BF16}};
static const attention_setting *const settings[] = {&plain_setting, &causal_setting, &window_setting,
                                                    &decoding,      &sampled,        &one_key};
static const size_t dims[] = {64, 128, 256, 24, 90, 160};

/* Values further apart than this much of the larger of 1 and the expected one. With 0, any with other bits;
 * NaNs are all alike. */
static size_t count_differences(const qg_tensor *got, const qg_tensor *expected, double tolerance)
{
    size_t differences = 0, count = qg_count(&expected->shape);
    if (memcmp(got->data, expected->data, count * qg_type_size(got->type)) == 0)
        return 0;
    for (size_t i = 0; i < count; i++) {
        double a = value_at(got, i), b = value_at(expected, i);
        differences += qg_double_bits(a) != qg_double_bits(b) && !(isnan(a) && isnan(b)) &&
                       !(fabs(a - b) < tolerance * fmax(1, fabs(b)));
    }
    return differences;
}

static attention_result run_on(qg_context *context, qg_device device, const attention_case *which,
                               const attention_inputs *inputs, bool unrounded)
{
    assert_ok(context, qg_set_device(context, device));
    return run_attention_case(context, which, inputs, unrounded);
}

/* The log-sum-exp is a float32 rounded from the device's own log(). A float64 sum has a few hundred terms. */
static bool agrees_once(qg_context *context, const attention_case *which, const attention_inputs *inputs,
                        bool unrounded, qg_engine engine)
{
    attention_result cpu = run_on(context, QG_DEVICE_CPU, which, inputs, unrounded);
    attention_result gpu = run_on(context, QG_DEVICE_GPU, which, inputs, unrounded);
    attention_result again = run_on(context, QG_DEVICE_GPU, which, inputs, unrounded);
    size_t outputs = count_differences(&gpu.output, &cpu.output, which->recipe ? 0 : 1e-12);
    size_t lses = count_differences(&gpu.lse, &cpu.lse, which->recipe ? 0x1p-22 : 1e-12);
    size_t repeats =
        count_differences(&again.output, &gpu.output, 0) + count_differences(&again.lse, &gpu.lse, 0);
    bool agrees = !outputs && !lses && !repeats && (!which->recipe || gpu.run.provenance.engine == engine);
    if (!agrees)
        print_error("%s on %s, dim %zu, %s, into %s, by %s: %zu of %zu outputs differ, %zu log-sum-exps, %zu "
                    "between runs\n",
                    which->recipe ? which->recipe : "reference", gpu.run.provenance.chip, which->dim,
                    which->setting->name, qg_type_name(gpu.output.type),
                    qg_engine_name(gpu.run.provenance.engine), outputs, qg_count(&cpu.output.shape), lses,
                    repeats);
    free_tensors(&cpu.output, &cpu.lse, &gpu.output, &gpu.lse, &again.output, &again.lse);
    return agrees;
}

/* 1 for a failure, so that a test can go on and show them all. Kernels write the two output types
 * differently. */
static size_t failures_of(qg_context *context, attention_case which, bool on_tensor_cores)
{
    bool is_hopper = qg_gpu_find(context)->compute_capability == 90;
    qg_engine engine = on_tensor_cores && is_hopper ? QG_ENGINE_TENSOR_CORES : QG_ENGINE_GPU_MODEL;
    attention_inputs inputs = draw_attention_inputs(context, &which);
    bool agrees = agrees_once(context, &which, &inputs, true, engine) &&
                  (!on_tensor_cores || agrees_once(context, &which, &inputs, false, engine));
    free_tensors(&inputs.q, &inputs.k, &inputs.v);
    return !agrees;
}

static const qg_hopper_kernel *kernel_of(qg_context *context, const attention_case *which)
{
    attention_inputs inputs = draw_attention_inputs(context, which);
    qg_recipe recipe = recipe_of_case(context, which);
    qg_attention_problem problem;
    qg_attention_plan plan;
    assert_ok(context, qg_attention_problem_make(context, &inputs.q, &inputs.k, &inputs.v,
                                                 &which->setting->options, &problem));
    assert_ok(context, qg_attention_plan_make(context, &recipe, &problem, &plan));
    free_tensors(&inputs.q, &inputs.k, &inputs.v);
    return qg_hopper_find_kernel(&(qg_gpu_info){.compute_capability = 90}, &problem, &plan);
}

static void the_cases_reach_every_kernel(void **state)
{
    enum { MOST_CASES = 256 };
    const qg_hopper_kernel *reached[MOST_CASES], *kernel;
    size_t count = 0;
    for (size_t r = 0; kernel_recipe(r); r++)
        for (size_t i = 0; i < 2 * QG_LENGTH(dims) && count < MOST_CASES; i++) {
            attention_case which = {kernel_recipe(r), "h100", dims[i / 2], settings[i % 2], 0};
            if (!(reached[count++] = kernel_of(*state, &which)))
                fail_msg("%s has no kernel at dim %zu", which.recipe, which.dim);
        }
    for (size_t index = 0; (kernel = qg_hopper_kernel_at(index)); index++) {
        size_t i = 0;
        while (i < count && reached[i] != kernel)
            i++;
        if (i == count)
            fail_msg("no case reaches kernel %zu, of dim %u and %u keys", index, kernel->dim, kernel->keys);
    }
}

static void every_kernel_has_the_bits_of_the_replay(void **state)
{
    skip_without_gpu(*state);
    size_t failures = 0;
    for (size_t r = 0; kernel_recipe(r); r++)
        for (size_t d = 0; d < QG_LENGTH(dims); d++)
            for (size_t s = 0; s < 2; s++)
                failures += failures_of(
                    *state, (attention_case){kernel_recipe(r), "h100", dims[d], settings[s], 1 + r}, true);
    assert_int_equal(failures, 0);
}

static void kernels_take_windows_decoding_samples_and_extremes(void **state)
{
    skip_without_gpu(*state);
    size_t failures = 0;
    for (size_t r = 0; kernel_recipe(r); r++) {
        for (size_t s = 2; s < QG_LENGTH(settings); s++)
            for (size_t d = (r + s) % 2; d < QG_LENGTH(dims); d += 2)
                failures += failures_of(
                    *state, (attention_case){kernel_recipe(r), "h100", dims[d], settings[s], 20 + d}, true);
        for (size_t s = 0; s < QG_LENGTH(extreme_settings); s++)
            failures +=
                failures_of(*state, (attention_case){kernel_recipe(r), "h100", 128, &extreme_settings[s], 30},
                            extreme_settings[s].keys > 0);
    }
    assert_int_equal(failures, 0);
}

static void kernels_take_many_tasks_and_long_rows(void **state)
{
    skip_without_gpu(*state);
    static const char *const recipes[] = {"fa3-bf16", "fa3-e4m3",      "vllm-e4m3",    "lite-int8",
                                          "sage2",    "quantgap-int8", "quantgap-e4m3"};
    size_t failures = 0;
    for (size_t r = 0; r < QG_LENGTH(recipes); r++) {
        failures +=
            failures_of(*state, (attention_case){recipes[r], "h100", dims[r % 2], &many_tasks, 40}, true);
        failures += failures_of(*state, (attention_case){recipes[r], "h100", 128, &long_keys, 41}, true);
        failures +=
            failures_of(*state, (attention_case){recipes[r], "h100", dims[1 - r % 2], &many_pairs, 42}, true);
        failures +=
            failures_of(*state, (attention_case){recipes[r], "h100", dims[r % 2], &odd_pairs, 43}, true);
    }
    assert_int_equal(failures, 0);
}

static void kernels_follow_a_recipe_s_keys(void **state)
{
    skip_without_gpu(*state);
    static const char *const recipes[] = {"fa3-bf16:tile=48:order=forward:threshold=3",
                                          "fa3-bf16:q=int4:k=mxfp4:v=e4m3",
                                          "fa3-bf16:rotate=qkv:smooth=kv",
                                          "fa3-e4m3:descale=none",
                                          "fa3-e4m3:descale=bf16:tile=80",
                                          "fa3-e4m3:rotate=qk:input=f32",
                                          "fa4-bf16",
                                          "fa4-e4m3:offset=4:threshold=4:poly=unmasked",
                                          "fa4-nvfp4:qk=mxfp8:pv=e4m3",
                                          "lite-int8:qk=int4",
                                          "sage1:pv=bf16:accumulate=chained",
                                          "sage2:tile=16x96:smooth=kv",
                                          "quantgap-int8:tile=64:order=backward",
                                          "quantgap-e4m3:tile=48:offset=5:threshold=0"};
    size_t failures = 0;
    for (size_t r = 0; r < QG_LENGTH(recipes); r++)
        for (size_t s = 0; s < QG_LENGTH(settings); s++)
            failures += failures_of(
                *state,
                (attention_case){recipes[r], "h100", dims[(r + s) % QG_LENGTH(dims)], settings[s], 50 + s},
                true);
    assert_int_equal(failures, 0);
}

/* A view in GPU memory that starts one element into `buffer`, where TMA cannot reach it. */
static qg_tensor unaligned_copy(qg_context *context, const qg_tensor *tensor, qg_tensor *buffer)
{
    assert_ok(context, qg_gpu_tensor_create(context, tensor->type,
                                            (qg_shape){1, {qg_count(&tensor->shape) + 1}}, buffer));
    qg_tensor view = {(char *)buffer->data + qg_type_size(tensor->type), tensor->type, tensor->shape,
                      QG_GPU_MEMORY, NULL};
    assert_ok(context, qg_tensor_copy(context, tensor, QG_GPU_MEMORY, &view));
    return view;
}

static void unaligned_tensors_work_and_nan_stays_in_its_head(void **state)
{
    skip_without_gpu(*state);
    for (size_t r = 0; kernel_recipe(r); r++) {
        attention_case which = {kernel_recipe(r), "h100", 64, &decoding, 80};
        attention_inputs inputs = draw_attention_inputs(*state, &which);
        attention_result clean = run_on(*state, QG_DEVICE_CPU, &which, &inputs, false);
        size_t spoiled = decoding.heads * which.dim, size = qg_type_size(clean.output.type);
        set_value(&inputs.q, 0, INFINITY);
        set_value(&inputs.k, 1, NAN);
        set_value(&inputs.v, decoding.keys * which.dim - 1, NAN);
        qg_tensor buffers[4], got = {0};
        qg_tensor q = unaligned_copy(*state, &inputs.q, &buffers[0]),
                  k = unaligned_copy(*state, &inputs.k, &buffers[1]);
        qg_tensor v = unaligned_copy(*state, &inputs.v, &buffers[2]),
                  output = unaligned_copy(*state, &clean.output, &buffers[3]);
        assert_ok(*state, qg_gpu_zero(*state, output.data, qg_count(&output.shape) * size));
        qg_recipe recipe = recipe_of_case(*state, &which);
        assert_ok(*state,
                  qg_real_attention(*state, &q, &k, &v, &recipe, &decoding.options, &output, NULL, NULL));
        assert_ok(*state, qg_tensor_copy(*state, &output, QG_HOST_MEMORY, &got));
        assert_memory_equal((char *)got.data + spoiled * size, (char *)clean.output.data + spoiled * size,
                            (qg_count(&got.shape) - spoiled) * size);
        free_tensors(&inputs.q, &inputs.k, &inputs.v, &clean.output, &clean.lse, &got, &buffers[0],
                     &buffers[1], &buffers[2], &buffers[3]);
    }
}

static void inputs_out_of_range_keep_their_bits(void **state)
{
    skip_without_gpu(*state);
    static const double values[] = {NAN, INFINITY, -3e38};
    size_t failures = 0;
    for (size_t r = 0; kernel_recipe(r); r++)
        for (size_t i = 0; i < QG_LENGTH(values); i++) {
            attention_case which = {kernel_recipe(r), "h100", 64, &causal_setting, 90};
            attention_inputs inputs = draw_attention_inputs(*state, &which);
            set_value((qg_tensor *[]){&inputs.q, &inputs.k, &inputs.v}[(r + i) % 3], 100, values[i]);
            failures += !agrees_once(*state, &which, &inputs, false, QG_ENGINE_CPU_MODEL);
            free_tensors(&inputs.q, &inputs.k, &inputs.v);
        }
    assert_int_equal(failures, 0);
}

static void the_model_has_the_bits_of_the_replay(void **state)
{
    skip_without_gpu(*state);
    static const char *const cases[][2] = {{"fa3-bf16", "a100"},
                                           {"fa3-e4m3", "ada"},
                                           {"fa3-e4m3", "h100:bits=11:block=8"},
                                           {"fa3-e4m3:descale=tile:rotate=qk"},
                                           {"fa3-fp16:scores=fp16:tile=1024"},
                                           {"fa3-bf16:qk=f32:pv=f32", "exact"},
                                           {"fa4-e5m2:poly=unmasked"},
                                           {"fa4-nvfp4"},
                                           {"fa4-nvfp4:qk=mxfp8:pv=mxfp8:sum=rounded"},
                                           {"fa4-nvfp4:qk=mxfp4:pv=nvfp4"},
                                           {"sage1"},
                                           {"sage2:qkscale=token:smooth=qkv"},
                                           {"sage2:accumulate=fp16", "ada"},
                                           {"sage3"},
                                           {"sage3", "h100"},
                                           {"quantgap-int8", "b200"},
                                           {"quantgap-e4m3", "b200"},
                                           {"fa3-e4m3:exp=linear:threshold=2"}};
    size_t failures = 0;
    for (size_t c = 0; c < QG_LENGTH(cases); c++)
        for (size_t s = 0; s < QG_LENGTH(settings); s++)
            failures += failures_of(*state,
                                    (attention_case){cases[c][0], cases[c][1],
                                                     dims[(c + s) % QG_LENGTH(dims)], settings[s], 60 + s},
                                    false);
    assert_int_equal(failures, 0);
}

static void the_reference_is_the_cpu_s_to_rounding_error(void **state)
{
    skip_without_gpu(*state);
    size_t failures = 0;
    for (size_t d = 0; d < QG_LENGTH(dims); d++)
        for (size_t s = 0; s < QG_LENGTH(settings); s++)
            failures += failures_of(*state, (attention_case){NULL, NULL, dims[d], settings[s], 70}, false);
    assert_int_equal(failures, 0);
}

static int record(const char *path)
{
    qg_context *context = qg_context_create();
    FILE *file =
        qg_set_device(context, QG_DEVICE_GPU) == QG_OK && qg_gpu_find(context)->compute_capability == 90
            ? fopen(path, "w")
            : NULL;
    if (!file) {
        fprintf(stderr, "recording needs a Hopper GPU, and leave to write %s\n", path);
        return 1;
    }
    char line[RECORDED_LINE_BYTES];
    fputs(ATTENTION_RECORDING_HEADER, file);
    for (size_t i = 0; make_recorded_line(context, i, line); i++)
        fputs(line, file);
    qg_context_destroy(context);
    return fclose(file) != 0;
}

int main(int argc, char **argv)
{
    const char *recording = getenv("QG_RECORD");
    if (recording)
        return record(recording);
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_cases_reach_every_kernel),
        CONTEXT_TEST(the_reference_is_the_cpu_s_to_rounding_error),
        CONTEXT_TEST(the_model_has_the_bits_of_the_replay),
        CONTEXT_TEST(every_kernel_has_the_bits_of_the_replay),
        CONTEXT_TEST(kernels_take_windows_decoding_samples_and_extremes),
        CONTEXT_TEST(kernels_follow_a_recipe_s_keys),
        CONTEXT_TEST(kernels_take_many_tasks_and_long_rows),
        CONTEXT_TEST(inputs_out_of_range_keep_their_bits),
        CONTEXT_TEST(unaligned_tensors_work_and_nan_stays_in_its_head),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
