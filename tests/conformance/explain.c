/* An explanation names the source of each recorded output, with no hints. */
#include "tests/support/recordings.h"
#include "tests/support/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The source must come first, unless the data cannot tell it from a plainer one. */
static void assert_names(const qg_explanation *found, const char *settings, bool first)
{
    size_t place = 0;
    while (place < found->count && strcmp(found->ranking[place].settings, settings) != 0)
        place++;
    if (found->verdict != QG_VERDICT_EXACT || place >= (first ? 1 : found->count) ||
        found->ranking[place].identical != 1)
        fail_msg("expected %s, but: %s", settings, found->summary);
}

static void check_product(void *context, hid_t group, const char *name)
{
    qg_tensor x = read_tensor(group, "x"), w = read_tensor(group, "w");
    bool fp8 = name[0] == 'e';
    const char *formats = !fp8             ? (name[0] == 'b' ? "--format bf16" : "--format fp16")
                          : name[1] == '4' ? "--format e4m3:scale=none"
                                           : "--x-format e5m2:scale=none --w-format e4m3:scale=none";
    for (int fast = 0; fast <= fp8; fast++) {
        qg_tensor y = read_tensor(group, !fp8 ? "y" : fast ? "y_fast" : "y_promoted");
        char settings[256];
        snprintf(settings, sizeof settings, "%s --chip h100%s --out-type f32", formats,
                 !fp8   ? ""
                 : fast ? " --accumulate fast"
                        : " --accumulate promoted");
        qg_explanation found;
        assert_ok(context, qg_explain_product(context, &x, &w, &y, NULL, 0, &found));
        assert_names(&found, settings, !fast || qg_columns(&x.shape) > 128);
        qg_tensor_free(&y);
    }
    free_tensors(&x, &w);
}

static void h100_products(void **state)
{
    hid_t file = open_recording("gemm_h100.h5");
    assert_int_equal(for_each_group(file, check_product, *state), 16);
    H5Fclose(file);
}

static qg_explanation explain_dataset(qg_context *context, hid_t group, const char *name)
{
    qg_tensor x = read_tensor(group, "x"), output = read_tensor(group, name);
    qg_explanation found;
    assert_ok(context, qg_explain_quantizer(context, &x, &output, NULL, 0, &found));
    free_tensors(&x, &output);
    return found;
}

static void torchao_quantizers(void **state)
{
    const char *cases[][2] = {{"nvfp4_global_auto", "--format nvfp4:like=torchao"},
                              {"nvfp4_global_1", "--format nvfp4:global=1:like=torchao"},
                              {"mxfp4_floor", "--format mxfp4"},
                              {"mxfp4_rceil", "--format mxfp4:scale=rceil"},
                              {"mxfp4_ceil", "--format mxfp4:scale=ceil"},
                              {"mxfp4_even", "--format mxfp4:scale=even"},
                              {"mxfp8_floor", "--format mxfp8"},
                              {"mxfp8_rceil", "--format mxfp8:scale=rceil"},
                              {"mxfp8_ceil", "--format mxfp8:scale=ceil"},
                              {"mxfp8_even", "--format mxfp8:scale=even"}};
    hid_t file = open_recording("quantizers_torchao.h5");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        qg_explanation found = explain_dataset(*state, file, cases[i][0]);
        assert_names(&found, cases[i][1], true);
    }
    H5Fclose(file);
}

static void check_flashinfer(void *context, hid_t group, const char *name)
{
    (void)name;
    qg_explanation found = explain_dataset(context, group, "elements");
    assert_names(&found, "--format nvfp4:like=flashinfer", true);
    found = explain_dataset(context, group, "scales");
    assert_names(&found, "--format nvfp4:like=flashinfer", false);
}

static void flashinfer_quantizer(void **state)
{
    hid_t file = open_recording("nvfp4_h100.h5");
    assert_int_equal(for_each_group(file, check_flashinfer, *state), 3);
    H5Fclose(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(h100_products), CONTEXT_TEST(torchao_quantizers),
                                       CONTEXT_TEST(flashinfer_quantizer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
