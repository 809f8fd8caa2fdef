/* Hopper's asynchronous copies, barriers and register reallocation: one wrapper for each PTX instruction.
 * Shared memory is named by 32-bit addresses. Call these only under `#if QG_HOPPER_CODE`. */
#ifndef QG_GPU_PIPELINE_CUH
#define QG_GPU_PIPELINE_CUH

#include "gpu/tensor_map.h"

/* Whether this pass of the compiler makes code for Hopper's own instructions. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define QG_HOPPER_CODE 1
#else
#define QG_HOPPER_CODE 0
#endif

#define QG_DEVICE static __device__ __forceinline__

QG_DEVICE uint32_t qg_shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* True in one thread of the warp, all of which must call it. */
QG_DEVICE bool qg_elect_one()
{
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

/* A phase of the barrier ends after this many arrivals, and all the bytes that they announced. */
QG_DEVICE void qg_mbarrier_init(uint32_t barrier, uint32_t arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/* Makes this thread's writes to shared memory, new barriers included, visible to TMA and wgmma. */
QG_DEVICE void qg_fence_async_proxy()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

QG_DEVICE void qg_mbarrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

QG_DEVICE void qg_mbarrier_arrive_expecting(uint32_t barrier, uint32_t bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

QG_DEVICE bool qg_mbarrier_try_wait(uint32_t barrier, uint32_t parity)
{
    uint32_t ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(barrier), "r"(parity)
        : "memory");
    return ended;
}

/* Waits for the end of the phase with this parity. A new barrier counts as having ended a phase of parity 1.
 * Built with -DQG_BOUNDED_WAITS, a wait of over a second traps, where it would hang the GPU. */
QG_DEVICE void qg_mbarrier_wait(uint32_t barrier, uint32_t parity)
{
#ifdef QG_BOUNDED_WAITS
    for (long long start = clock64(); !qg_mbarrier_try_wait(barrier, parity);)
        if (clock64() - start > 2000000000)
            __trap();
#else
    while (!qg_mbarrier_try_wait(barrier, parity)) {
    }
#endif
}

/* Copies the box that starts at these coordinates, innermost first, and counts all its bytes on `barrier`.
 * `map` must point into a __grid_constant__ parameter. */
QG_DEVICE void qg_tma_load(uint32_t to, const qg_tensor_map *map, uint32_t barrier, int x, int y, int z,
                           int w)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

/* The same, to the same addresses in both blocks of a cluster of two. */
QG_DEVICE void qg_tma_load_to_pair(uint32_t to, const qg_tensor_map *map, uint32_t barrier, int x, int y,
                                   int z, int w)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
        "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w), "h"((uint16_t)3)
        : "memory");
}

/* Brings the same box into the L2 cache. */
QG_DEVICE void qg_tma_prefetch(const qg_tensor_map *map, int x, int y, int z, int w)
{
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map), "r"(x),
                 "r"(y), "r"(z), "r"(w));
}

/* Copies a box from shared memory; what lies outside the array is dropped. */
QG_DEVICE void qg_tma_store(const qg_tensor_map *map, uint32_t from, int x, int y, int z, int w)
{
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];"
                 " cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(from), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

/* Waits until all but this many of the thread's latest stores have read their shared memory. */
template <int pending> QG_DEVICE void qg_tma_store_wait()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/* Four 8 x 8 matrices of 16-bit values, laid out in a warp as sums are. Thread t gives the address of row t %
 * 8 of matrix t / 8. */
QG_DEVICE void qg_store_matrices(uint32_t row, const uint32_t (&words)[4])
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

/* Copies a run of global memory. Both addresses and the size are multiples of 16. */
QG_DEVICE void qg_bulk_load(uint32_t to, const void *from, uint32_t bytes, uint32_t barrier)
{
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

QG_DEVICE void qg_bulk_load_to_pair(uint32_t to, const void *from, uint32_t bytes, uint32_t barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
                 "[%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "h"((uint16_t)3)
                 : "memory");
}

/* Arrives at the barrier with this address in another block of the cluster. */
QG_DEVICE void qg_mbarrier_arrive_in(uint32_t block, uint32_t barrier)
{
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %1, %0; "
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(block),
                 "r"(barrier)
                 : "memory");
}

/* __syncthreads() for a whole cluster; a kernel launched without one is a cluster of one block. */
QG_DEVICE void qg_cluster_sync()
{
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/* Named barriers 1 to 15 join `threads` threads, of which those that only arrive do not wait. */
QG_DEVICE void qg_named_barrier_sync(int name, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

QG_DEVICE void qg_named_barrier_arrive(int name, int threads)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/* A whole warpgroup changes its registers for each thread. The kernel needs __launch_bounds__(threads, 1). */
template <int registers> QG_DEVICE void qg_shrink_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers> QG_DEVICE void qg_grow_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

#endif
