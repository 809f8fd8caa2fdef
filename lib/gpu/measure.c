/* Measures tensors in the memory where they are. */
#include "gpu/measure.h"

#include "gpu/runtime.h"

qg_status qg_measure(qg_context *context, const qg_tensor *values, const qg_tensor *baseline,
                     const qg_tensor *reference, qg_metrics *metrics)
{
    qg_measured tensors = {values, baseline, reference == baseline ? NULL : reference};
    QG_TRY(qg_check_measured(context, &tensors));
    size_t pairs = qg_count(&values->shape);
    if (values->memory == QG_HOST_MEMORY || !pairs)
        return qg_measure_on_host(context, &tensors, metrics);
    qg_tally tally = {0};
    QG_TRY(QG_ON_GPU(context, qg_gpu_tally(context, &tensors, &tally)));
    *metrics = qg_metrics_from_tally(tally, pairs);
    return QG_OK;
}
