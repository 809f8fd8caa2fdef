"""Times cuDNN's bf16 attention through PyTorch: the yardstick of gpu_attention.c.

Each argument is BATCH,HEADS,KV_HEADS,QUERIES,KEYS,DIM,CAUSAL. Prints the median seconds of one call for each.
"""

import statistics
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

ROUNDS = 5
CALLS = 4


def median_seconds(shape: str) -> float:
    """Times batches of calls, after one batch to warm up."""
    batch, heads, kv_heads, queries, keys, dim, causal = map(int, shape.split(","))
    q, k, v = (
        torch.randn(batch, tokens, count, dim, dtype=torch.bfloat16, device="cuda").transpose(1, 2)
        for tokens, count in ((queries, heads), (keys, kv_heads), (keys, kv_heads))
    )
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    for mark in marks:
        for _ in range(CALLS):
            scaled_dot_product_attention(q, k, v, is_causal=bool(causal), enable_gqa=heads != kv_heads)
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(marks[i].elapsed_time(marks[i + 1]) for i in range(ROUNDS)) / 1000 / CALLS


if __name__ == "__main__":
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for argument in sys.argv[1:]:
            print(median_seconds(argument))
