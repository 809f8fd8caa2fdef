/* Launching short kernels back to back. On Hopper each may start while the one before it drains, which hides
 * the microseconds between them. */
#ifndef QG_GPU_LAUNCH_CUH
#define QG_GPU_LAUNCH_CUH

#include "gpu/runtime.h"

/* A kernel launched from here calls this before it touches global memory. */
static __device__ __forceinline__ void qg_await_earlier_kernels()
{
#if __CUDA_ARCH__ == 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
}

static constexpr bool qg_built_for_hopper()
{
    constexpr int architectures[] = {__CUDA_ARCH_LIST__};
    for (int architecture : architectures)
        if (architecture == 900)
            return true;
    return false;
}

/* `doing` is as for qg_gpu_check(). */
template <class... Parameters, class... Arguments>
static qg_status qg_launch(qg_context *context, const char *doing, void (*kernel)(Parameters...), dim3 blocks,
                           unsigned threads, size_t shared_bytes, const Arguments &...arguments)
{
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    bool awaits = qg_built_for_hopper() && qg_gpu_find(context)->compute_capability == 90;
    cudaLaunchConfig_t config = {blocks, threads, shared_bytes, NULL, &early, awaits};
    if (shared_bytes)
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes);
    return qg_gpu_check(context, cudaLaunchKernelEx(&config, kernel, arguments...), doing);
}

/* A pass gives each thread one task, in each of `layers`, which blockIdx.y tells apart. */
enum { QG_PASS_THREADS = 256 };

template <class Kernel, class... Arguments>
static qg_status qg_launch_pass(qg_context *context, const char *doing, Kernel kernel, size_t tasks,
                                unsigned layers, const Arguments &...arguments)
{
    dim3 blocks(qg_divide_up(tasks, QG_PASS_THREADS), layers);
    return qg_launch(context, doing, kernel, blocks, QG_PASS_THREADS, 0, arguments...);
}

/* Returns the thread's task, which may be past the last. */
static __device__ __forceinline__ size_t qg_begin_pass()
{
    qg_await_earlier_kernels();
    return (size_t)blockIdx.x * QG_PASS_THREADS + threadIdx.x;
}

#endif
