"""Times cuDNN's bf16 attention through PyTorch: the yardstick of gpu_attention.c.

Each argument is BATCH,HEADS,KV_HEADS,QUERIES,KEYS,DIM,CAUSAL,CALLS, where CALLS is how many make a round.
Prints the median seconds of one call for each.
"""

import itertools
import statistics
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

WARMING_ROUNDS = 4
ROUNDS = 5


def median_seconds(shape: str) -> float:
    """Times rounds of calls, once the GPU's clock has settled under the load."""
    batch, heads, kv_heads, queries, keys, dim, causal, calls = map(int, shape.split(","))
    q, k, v = (
        torch.randn(batch, tokens, count, dim, dtype=torch.bfloat16, device="cuda").transpose(1, 2)
        for tokens, count in ((queries, heads), (keys, kv_heads), (keys, kv_heads))
    )
    marks = [
        torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        for _ in range(WARMING_ROUNDS + ROUNDS)
    ]
    for mark in marks:
        for _ in range(calls):
            scaled_dot_product_attention(q, k, v, is_causal=bool(causal), enable_gqa=heads != kv_heads)
        mark.record()
    torch.cuda.synchronize()
    rounds: list[float] = [start.elapsed_time(end) for start, end in itertools.pairwise(marks)]
    return statistics.median(rounds[-ROUNDS:]) / 1000 / calls


if __name__ == "__main__":
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for argument in sys.argv[1:]:
            print(median_seconds(argument))
