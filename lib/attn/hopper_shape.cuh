/* What one Hopper attention kernel is compiled for, and its shared memory. */
#ifndef QG_ATTN_HOPPER_SHAPE_CUH
#define QG_ATTN_HOPPER_SHAPE_CUH

#include "attn/gpu_element.cuh"
#include "attn/hopper.h"
#include "gpu/wgmma.cuh"

#define QG_METHOD __device__ __forceinline__

template <class ForScores, class ForValues, int size> struct InstructionsOf {
    using Scores = ForScores;
    using Values = ForValues;
    static constexpr int bytes = size;
};

template <qg_held held> struct Instructions;
template <> struct Instructions<QG_HELD_BF16> : InstructionsOf<qg_wgmma_bf16, qg_wgmma_bf16_transposed, 2> {
};
template <> struct Instructions<QG_HELD_FP16> : InstructionsOf<qg_wgmma_fp16, qg_wgmma_fp16_transposed, 2> {
};
template <> struct Instructions<QG_HELD_E4M3> : InstructionsOf<qg_wgmma_e4m3, qg_wgmma_e4m3, 1> {
};
template <> struct Instructions<QG_HELD_E5M2> : InstructionsOf<qg_wgmma_e5m2, qg_wgmma_e5m2, 1> {
};
template <> struct Instructions<QG_HELD_INT8> : InstructionsOf<qg_wgmma_int8, void, 1> {
};
template <> struct Instructions<QG_HELD_UINT8> : InstructionsOf<void, qg_wgmma_uint8, 1> {
};

enum Accumulation { CHAINED, PROMOTED };

/* This and the tile's keys decide the bits. */
template <qg_hopper_style style_, qg_held qk_, qg_held p_, Accumulation accumulation> struct Arithmetic {
    static constexpr qg_hopper_style style = style_;
    static constexpr qg_held qk = qk_, p = p_;
    static constexpr bool promoted = accumulation == PROMOTED, integer_scores = qk == QG_HELD_INT8;
    static constexpr bool own_int8 = style == QG_STYLE_OWN_INT8, own_e4m3 = style == QG_STYLE_OWN_E4M3;
    static constexpr bool relative = own_int8 || own_e4m3, of_logits = integer_scores || relative;
};

/* How a warpgroup orders its work. This and the number of warpgroups decide only the speed. */
enum Schedule {
    IN_TURN = 0,         /* Q K^T, the softmax, then P V, which takes the fewest registers */
    OVERLAPPED = 1,      /* a tile's Q K^T and maxima run beside the P V of the tile before */
    PING_PONG = 2,       /* and warpgroups start their products in strict rotation */
    EXP_IN_ROTATION = 4, /* or they take the exp2 unit in strict rotation */
    PAIRS = 8,           /* two blocks may share the loads of K and V */
    ROOMY_LOADER = 16,   /* two workers leave the loader enough registers not to spill */
};

template <class Arithmetic_, int dim_, int keys_, int warpgroups_, int schedule> struct Shape : Arithmetic_ {
    static constexpr int dim = dim_, keys = keys_, warpgroups = warpgroups_;
    static constexpr bool pairs = schedule & PAIRS;
    static constexpr bool overlapped = schedule & OVERLAPPED, ping_pong = schedule & PING_PONG,
                          exp_in_rotation = schedule & EXP_IN_ROTATION;
    using Scores = typename Instructions<Shape::qk>::Scores;
    using Values = typename Instructions<Shape::p>::Values;
    static constexpr int p_bytes = Instructions<Shape::p>::bytes;

    static constexpr int rows = 64 * warpgroups, threads = 128 * (warpgroups + 1);
    static constexpr int registers = warpgroups == 3 ? 160 : schedule & ROOMY_LOADER ? 232 : 240;
    static constexpr int loader_registers = warpgroups == 3 ? 32 : schedule & ROOMY_LOADER ? 40 : 24;
    /* Channels of one P V. A promoted sum and O together would not fit the registers at 256. */
    static constexpr int pv_channels = Shape::promoted && dim == 256 ? 128 : dim;

    /* Rows of Q and K, and of a 16-bit V, lie in slabs as wide as the swizzle. */
    static constexpr int row_bytes = dim * Instructions<Shape::qk>::bytes,
                         swizzle = row_bytes < 128 ? row_bytes : 128;
    static constexpr int q_bytes = rows * row_bytes, k_bytes = keys * row_bytes,
                         v_bytes = keys * dim * p_bytes;
    static constexpr int room = 224 * 1024;
    static constexpr int q_stages = 2 * (q_bytes + k_bytes + v_bytes) <= room ? 2 : 1;
    static constexpr int tiles_that_fit = (room - q_stages * q_bytes) / (k_bytes + v_bytes);
    static constexpr int stages = tiles_that_fit >= 4 ? 4 : tiles_that_fit >= 2 ? 2 : 1;

    /* Slabs in what room is left, through which each warp's output goes to TMA. With none, threads store it.
     */
    static constexpr int warps = 4 * warpgroups, slab_bytes = QG_WARP_ROWS * 128;
    static constexpr int slabs_that_fit =
        (room - q_stages * q_bytes - stages * (k_bytes + v_bytes)) / (warps * slab_bytes);
    static constexpr int output_slabs = slabs_that_fit >= 2 && dim > 64 ? 2 : slabs_that_fit >= 1;

    static_assert(warpgroups == 2 || warpgroups == 3, "the registers are shared out for these");
    static_assert(keys * p_bytes % 32 == 0 && keys <= QG_SPARE_KEYS && tiles_that_fit >= 1, "no such tile");
    static_assert(!exp_in_rotation || (Shape::style == QG_STYLE_FA3 && !Shape::promoted && !ping_pong),
                  "no such rotation");
    static_assert(overlapped ? stages > 1 && !Shape::promoted : !ping_pong, "no such schedule");
};

/* `tiles` is 0 after a block's last task. */
struct Task {
    uint32_t head, kv_head, first_row; /* heads are counted through all batches */
    int first_tile, tiles;
    int plain_begin, plain_end; /* the tiles that need no mask */
    float k_decode, v_decode;   /* if the head has only one of each */
    size_t output_offset;

    QG_METHOD bool is_plain(int tile) const
    {
        return tile >= plain_begin && tile < plain_end;
    }
};

/* Buffers that the loader fills and the workers empty, in turn. A turn counts every use from the kernel's
 * start. */
template <int stages> struct Ring {
    uint64_t full[stages], empty[stages];
    uint64_t partner_ready; /* in a pair: the other block has room, and expects the bytes */

    QG_METHOD void init(int warps)
    {
        qg_mbarrier_init(qg_shared_address(&partner_ready), 1);
        for (int i = 0; i < stages; i++) {
            qg_mbarrier_init(qg_shared_address(&full[i]), 1);
            qg_mbarrier_init(qg_shared_address(&empty[i]), warps);
        }
    }

    QG_METHOD void wait_until_empty(uint32_t turn)
    {
        qg_mbarrier_wait(qg_shared_address(&empty[turn % stages]), ~(turn / stages) & 1);
    }

    /* Gives the barrier that the copies must count their bytes on. */
    QG_METHOD uint32_t announce(uint32_t turn, uint32_t bytes)
    {
        uint32_t barrier = qg_shared_address(&full[turn % stages]);
        qg_mbarrier_arrive_expecting(barrier, bytes);
        return barrier;
    }

    /* One barrier serves all the stages, since a loader meets its partner on K's ring and on V's by turns. */
    QG_METHOD void meet_partner(uint32_t turn)
    {
        qg_mbarrier_arrive_in(~blockIdx.x & 1, qg_shared_address(&partner_ready));
        qg_mbarrier_wait(qg_shared_address(&partner_ready), turn & 1);
    }

    QG_METHOD void wait_until_full(uint32_t turn)
    {
        qg_mbarrier_wait(qg_shared_address(&full[turn % stages]), turn / stages & 1);
    }

    /* Each warp calls this. */
    QG_METHOD void release(uint32_t turn)
    {
        if (qg_elect_one())
            qg_mbarrier_arrive(qg_shared_address(&empty[turn % stages]));
    }
};

enum { TASK_SLOTS = 4 }; /* the loader may be three tasks ahead of one that is being stored */

/* What a row needs too seldom to keep in registers. */
struct RowNotes {
    uint32_t query;
    float first_logit;
};

template <class S> struct Shared {
    uint8_t q[S::q_stages][S::q_bytes], k[S::stages][S::k_bytes], v[S::stages][S::v_bytes];
    uint8_t output[S::output_slabs ? S::warps * S::output_slabs * S::slab_bytes : 16];
    uint32_t ones[S::relative ? 8 * 32 / 4 : 2]; /* the columns that sum P */
    Ring<S::q_stages> q_ring;
    Ring<S::stages> k_ring, v_ring;
    Task tasks[TASK_SLOTS]; /* each comes with its Q, and outlasts it */
    RowNotes notes[S::rows];
};

#endif
