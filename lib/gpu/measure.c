/* Measures tensors in the memory where they are. */
#include "gpu/measure.h"

#include "gpu/runtime.h"

static qg_status measure_copies(qg_context *context, const qg_measured *tensors, qg_metrics *metrics)
{
    const qg_tensor *originals[] = {tensors->values, tensors->baseline, tensors->reference};
    qg_tensor copies[3] = {{0}};
    qg_status status = QG_OK;
    for (size_t i = 0; i < 3 && originals[i] && status == QG_OK; i++)
        status = qg_tensor_copy(context, originals[i], QG_HOST_MEMORY, &copies[i]);
    if (status == QG_OK)
        status = qg_measure(context, &copies[0], &copies[1], tensors->reference ? &copies[2] : NULL, metrics);
    for (size_t i = 0; i < 3; i++)
        qg_tensor_free(&copies[i]);
    return status;
}

qg_status qg_measure(qg_context *context, const qg_tensor *values, const qg_tensor *baseline,
                     const qg_tensor *reference, qg_metrics *metrics)
{
    qg_measured tensors = {
        .values = values, .baseline = baseline, .reference = reference == baseline ? NULL : reference};
    QG_TRY(qg_check_measured(context, &tensors));
    size_t pairs = qg_count(&values->shape);
    if (values->memory == QG_HOST_MEMORY || !pairs)
        return qg_measure_on_host(context, &tensors, metrics);
    qg_tally tally = {0};
    QG_TRY(QG_ON_GPU(context, qg_gpu_tally(context, &tensors, &tally)));
    if (!qg_tally_is_in_range(&tensors, &tally))
        return measure_copies(context, &tensors, metrics);
    *metrics = qg_metrics_from_tally(tally, pairs);
    return QG_OK;
}
