/* quantgap: what low precision does to a matrix product or to attention, and why. */
#ifndef QUANTGAP_H
#define QUANTGAP_H

#include "quantgap/analysis.h"
#include "quantgap/attn.h"
#include "quantgap/attn_analysis.h"
#include "quantgap/core.h"
#include "quantgap/explain.h"
#include "quantgap/fakequant.h"
#include "quantgap/gaussian.h"
#include "quantgap/gpu.h"
#include "quantgap/io.h"
#include "quantgap/probe.h"
#include "quantgap/quant.h"
#include "quantgap/realquant.h"

#endif
