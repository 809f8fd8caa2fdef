/* A float adder run one product at a time, as the oracle for the tuned kernels. */
#ifndef QG_TESTS_PLAIN_CHAIN_H
#define QG_TESTS_PLAIN_CHAIN_H

#include "realquant/panel.h"

/* c + left[m][:] . right[n][:] */
float plain_chain(const qg_adder *adder, const qg_operand *left, size_t m, const qg_operand *right, size_t n,
                  float c);

#endif
