/* Hopper's warpgroup matrix instruction: D (64 x N) = A (64 x 32 bytes) B^T (N x 32 bytes), plus D if asked.
 *
 * Thread t of the 128 holds, in d[4 i + 2 h + e], row 16 (t / 32) + (t % 32) / 4 + 8 h and column
 * 8 i + 2 (t % 4) + e. If A is in registers, a[2 j + h] is four bytes of that same row, from byte
 * 16 j + 4 (t % 4). Call these only under `#if QG_HOPPER_CODE`. */
#ifndef QG_GPU_WGMMA_CUH
#define QG_GPU_WGMMA_CUH

#include "gpu/pipeline.cuh"

/* Operand types: how the instruction's name ends, and its last arguments with A in shared memory or
 * registers. */
#define QG_WGMMA_TYPES(type, sum_type, ending, after_shared, after_registers)                                \
    struct type {                                                                                            \
        using sum = sum_type;                                                                                \
        static constexpr char name[] = ending, shared[] = after_shared, registers[] = after_registers;       \
    }
QG_WGMMA_TYPES(qg_wgmma_bf16, float, "k16.f32.bf16.bf16", ", 1, 1, 0, 0", ", 1, 1, 0");
QG_WGMMA_TYPES(qg_wgmma_fp16, float, "k16.f32.f16.f16", ", 1, 1, 0, 0", ", 1, 1, 0");
QG_WGMMA_TYPES(qg_wgmma_e4m3, float, "k32.f32.e4m3.e4m3", ", 1, 1", ", 1, 1");
QG_WGMMA_TYPES(qg_wgmma_e5m2, float, "k32.f32.e5m2.e5m2", ", 1, 1", ", 1, 1");
QG_WGMMA_TYPES(qg_wgmma_int8, int32_t, "k32.s32.s8.s8", "", "");
QG_WGMMA_TYPES(qg_wgmma_uint8, int32_t, "k32.s32.u8.u8", "", "");
/* With N, not K, contiguous in B, which only the 16-bit types allow. */
QG_WGMMA_TYPES(qg_wgmma_bf16_transposed, float, "k16.f32.bf16.bf16", ", 1, 1, 0, 1", ", 1, 1, 1");
QG_WGMMA_TYPES(qg_wgmma_fp16_transposed, float, "k16.f32.f16.f16", ", 1, 1, 0, 1", ", 1, 1, 1");

/* Names an operand in shared memory. Adding bytes / 16 to the result moves its start.
 *
 * With a swizzle of 32, 64 or 128 bytes, rows have that width, as TMA writes them; `stride` is the distance
 * between groups of 8 rows, and the first group is aligned to its size. `leading` then matters only in a
 * transposed operand, where it is the distance between slabs of one row's width. With a swizzle of 0, blocks
 * of 8 rows x 16 bytes are contiguous, `stride` apart along the rows and `leading` apart along K. */
QG_DEVICE uint64_t qg_wgmma_descriptor(uint32_t address, uint32_t swizzle, uint32_t leading, uint32_t stride)
{
    uint32_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
    return (uint64_t)(mode << 30 | stride >> 4) << 32 | ((leading >> 4) << 16 | (address & 0x3FFFF) >> 4);
}

/* Needed before a run of instructions whose registers other code has touched. */
QG_DEVICE void qg_wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

QG_DEVICE void qg_wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until at most `pending` of the committed groups, the latest ones, are unfinished. */
template <int pending> QG_DEVICE void qg_wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/* Stops the compiler from moving uses of these registers across a fence or a wait. It emits no code. */
template <int count> QG_DEVICE void qg_pin(float (&values)[count])
{
#pragma unroll
    for (int i = 0; i < count; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

template <class Word, int count> QG_DEVICE void qg_pin(Word (&values)[count])
{
#pragma unroll
    for (int i = 0; i < count; i++)
        asm volatile("" : "+r"(values[i])::"memory");
}

/* Inline PTX has no arrays, so each width needs its registers spelled out, as text and as operands. */
// clang-format off
#define QG_EIGHT(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define QG_TEXT_8 "%0,%1,%2,%3"
#define QG_TEXT_16 QG_TEXT_8 ",%4,%5,%6,%7"
#define QG_TEXT_64 QG_TEXT_16 ",%8,%9,%10,%11,%12,%13,%14,%15" \
    ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define QG_TEXT_80 QG_TEXT_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define QG_TEXT_96 QG_TEXT_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define QG_TEXT_128 QG_TEXT_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define QG_TEXT_144 QG_TEXT_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define QG_TEXT_160 QG_TEXT_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define QG_TEXT_176 QG_TEXT_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define QG_TEXT_192 QG_TEXT_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define QG_TEXT_224 QG_TEXT_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define QG_TEXT_256 QG_TEXT_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define QG_SUMS_8(c) c(d[0]), c(d[1]), c(d[2]), c(d[3])
#define QG_SUMS_16(c) QG_EIGHT(c, 0)
#define QG_SUMS_64(c) QG_SUMS_16(c), QG_EIGHT(c, 8), QG_EIGHT(c, 16), QG_EIGHT(c, 24)
#define QG_SUMS_80(c) QG_SUMS_64(c), QG_EIGHT(c, 32)
#define QG_SUMS_96(c) QG_SUMS_80(c), QG_EIGHT(c, 40)
#define QG_SUMS_128(c) QG_SUMS_96(c), QG_EIGHT(c, 48), QG_EIGHT(c, 56)
#define QG_SUMS_144(c) QG_SUMS_128(c), QG_EIGHT(c, 64)
#define QG_SUMS_160(c) QG_SUMS_144(c), QG_EIGHT(c, 72)
#define QG_SUMS_176(c) QG_SUMS_160(c), QG_EIGHT(c, 80)
#define QG_SUMS_192(c) QG_SUMS_176(c), QG_EIGHT(c, 88)
#define QG_SUMS_224(c) QG_SUMS_192(c), QG_EIGHT(c, 96), QG_EIGHT(c, 104)
#define QG_SUMS_256(c) QG_SUMS_224(c), QG_EIGHT(c, 112), QG_EIGHT(c, 120)

/* The arguments after `constraint` are the numbers of the operands that follow the sums. */
#define QG_WGMMA_FOR(n, type, constraint, NAME, LAST, ADD, B, A0, A1, A2, A3)                                \
    template <class Types> QG_DEVICE void qg_wgmma(type (&d)[n / 2], uint64_t a, uint64_t b, bool add)       \
    {                                                                                                        \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #n     \
                     "%" #NAME " {" QG_TEXT_##n "}, %" #A0 ", %" #B ", p%" #LAST "; }"                       \
                     : QG_SUMS_##n(constraint)                                                               \
                     : "C"(Types::name), "C"(Types::shared), "r"((int)add), "l"(b), "l"(a));                 \
    }                                                                                                        \
    template <class Types> QG_DEVICE void qg_wgmma(type (&d)[n / 2], const uint32_t *a, uint64_t b, bool add)\
    {                                                                                                        \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #n     \
                     "%" #NAME " {" QG_TEXT_##n "}, {%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B          \
                     ", p%" #LAST "; }"                                                                      \
                     : QG_SUMS_##n(constraint)                                                               \
                     : "C"(Types::name), "C"(Types::registers), "r"((int)add), "l"(b), "r"(a[0]), "r"(a[1]), \
                       "r"(a[2]), "r"(a[3]));                                                                \
    }
#define QG_WGMMA(n, ...) QG_WGMMA_FOR(n, float, "+f", __VA_ARGS__) QG_WGMMA_FOR(n, int32_t, "+r", __VA_ARGS__)

/* qg_wgmma<Types>(d, a, b, add): N is twice the length of d, and `a` is a descriptor or four registers. */
QG_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
QG_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
QG_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
QG_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
QG_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
QG_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
QG_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
QG_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
QG_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
QG_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
QG_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
QG_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

#endif
