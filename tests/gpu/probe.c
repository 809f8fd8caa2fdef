/* The two guards against a GPU that is not what its model says: the probe, and a call's first check. */
#include "gpu/runtime.h"
#include "realquant/cpu_product.h"
#include "realquant/gpu_product.h"
#include "tests/support/tensors.h"

static qg_probe_case local_case(qg_context *context)
{
    qg_probe_case probe = {.m = 64, .n = 96, .k = 1024, .out_type = QG_F32};
    skip_without_gpu(context);
    if (qg_local_chip(context, &probe.chip) != QG_OK)
        skip();
    return probe;
}

static size_t differences(qg_context *context, const qg_probe_case *probe)
{
    qg_probe_report report = {0};
    assert_ok(context, qg_probe(context, probe, &report));
    size_t different = report.different;
    qg_probe_report_free(&report);
    return different;
}

static void every_mode_matches_this_gpus_model(void **state)
{
    qg_probe_case probe = local_case(*state);
    for (size_t i = 0; (probe.mode = qg_probe_mode_at(i)) != NULL; i++)
        if (differences(*state, &probe))
            fail_msg("%s differs from the model of %s", probe.mode->name, probe.chip.spec);
}

static void another_model_does_not_match(void **state)
{
    qg_probe_case probe = local_case(*state);
    probe.mode = qg_probe_mode_at(0);
    assert_ok(*state, qg_chip_parse(*state, "h100:bits=23", &probe.chip));
    assert_true(differences(*state, &probe) > probe.m * probe.n / 4);
}

/* One bit less in the plan stands for a GPU or a library that has changed. */
static void a_call_that_differs_gives_way_to_the_model(void **state)
{
    qg_context *context = *state;
    qg_probe_case probe = local_case(context);
    probe.mode = qg_probe_mode_at(0);
    probe.out_type = QG_BF16;
    qg_probe_report drawn = {0};
    assert_ok(context, qg_probe(context, &probe, &drawn));
    qg_plan plan;
    assert_ok(context,
              qg_plan_product(context, &drawn.x, &drawn.w, &(qg_real_options){.chip = probe.chip}, &plan));
    plan.adder.bits--;

    qg_tensor expected;
    assert_ok(context, qg_tensor_create(context, probe.out_type, drawn.real.shape, &expected));
    assert_ok(context, qg_cpu_product(context, &plan, &drawn.x, &drawn.w, NULL, &expected));
    qg_gpu_job job = {.plan = &plan, .x = &drawn.x, .w = &drawn.w, .y = &drawn.real};
    qg_provenance provenance = {0};
    assert_ok(context, QG_ON_GPU(context, qg_gpu_product(context, &job, &provenance)));
    assert_int_equal(provenance.engine, QG_ENGINE_GPU_MODEL);
    assert_same_tensors(job.y, &expected);
    qg_tensor_free(&expected);
    qg_probe_report_free(&drawn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(every_mode_matches_this_gpus_model),
                                       CONTEXT_TEST(another_model_does_not_match),
                                       CONTEXT_TEST(a_call_that_differs_gives_way_to_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
