#ifndef QG_ANALYSIS_PRODUCT_H
#define QG_ANALYSIS_PRODUCT_H

#include "quantgap/analysis.h"

/* W's format, with a stochastic stream that is not X's. */
qg_format qg_w_format(const qg_product_options *options);

#endif
