#include "gpu/tensor_map.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

_Static_assert(sizeof(qg_tensor_map) == sizeof(CUtensorMap), "qg_tensor_map stands for CUtensorMap");

qg_status qg_encode_tensor_map(qg_context *context, const qg_tiled_array *array, qg_tensor_map *map)
{
    /* Through the runtime, since a program linked to the driver would not start on a machine without one. */
    PFN_cuTensorMapEncodeTiled_v12000 encode = NULL;
    cudaError_t error = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000,
                                                         cudaEnableDefault, NULL);
    QG_TRY(qg_gpu_check(context, (int)error, "looking for the driver's tensor maps"));

    const cuuint32_t box[4] = {(cuuint32_t)array->box_bytes, (cuuint32_t)array->box_rows, 1, 1};
    const cuuint32_t steps[4] = {1, 1, 1, 1};
    CUtensorMapSwizzle swizzle = array->box_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                 : array->box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                          : CU_TENSOR_MAP_SWIZZLE_32B;
    if (!encode || encode((CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, (void *)array->data,
                          array->sizes, array->strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        return QG_FAIL(context, QG_GPU_ERROR,
                       "the driver makes no tensor map for %zu x %zu x %zu rows of %zu bytes",
                       array->sizes[3], array->sizes[2], array->sizes[1], array->sizes[0]);
    return QG_OK;
}
