/* The float64 loop, for each instruction set. */
#ifndef QG_ATTN_REFERENCE_H
#define QG_ATTN_REFERENCE_H

#include "attn/device.h"
#include "attn/rows.h"

/* A run of up to the most rows, and at best a multiple of the fewest. */
enum { QG_FEWEST_REFERENCE_ROWS = 32, QG_MOST_REFERENCE_ROWS = 512 };

typedef struct {
    size_t workspace_bytes; /* for each thread, aligned to a cache line */
    void (*attend)(const qg_attention_problem *problem, const qg_attention_tensors *tensors, qg_row_run run,
                   void *workspace);
} qg_reference_loop;

QG_DECLARE_FOR_EACH_ISA(const qg_reference_loop, qg_reference_loop_for);

#endif
