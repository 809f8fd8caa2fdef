#include "tests/support/plain_chain.h"

#include "realquant/step.h"

static float value_at(const qg_operand *operand, size_t row, size_t k)
{
    return operand->values[row * operand->row_stride + k * operand->depth_stride];
}

static float scale_at(const qg_operand *operand, size_t row, size_t k)
{
    return operand->scales ? operand->scales[row * operand->scale_stride + k / operand->scale_block] : 1;
}

float plain_chain(const qg_adder *adder, const qg_operand *left, size_t m, const qg_operand *right, size_t n,
                  float c)
{
    bool grouped = adder->kind == QG_ADDER_GROUPED;
    for (size_t begin = 0; begin < left->depth; begin += (size_t)adder->block) {
        double terms[QG_MAX_STEP_TERMS] = {0};
        int32_t exponents[QG_MAX_STEP_TERMS];
        for (size_t i = 0; i < QG_MAX_STEP_TERMS; i++)
            exponents[i] = QG_NO_EXPONENT;
        for (size_t k = begin; k < qg_min_size(begin + (size_t)adder->block, left->depth); k++) {
            float a = value_at(left, m, k), b = value_at(right, n, k), sa = scale_at(left, m, k),
                  sb = scale_at(right, n, k);
            size_t term = (k - begin) / (grouped ? QG_GROUP : 1);
            terms[term] += (double)a * b * sa * sb;
            if (a == 0 || b == 0)
                continue;
            exponents[term] = qg_stored_exponent(sa, left->scale_min_exponent) +
                              qg_stored_exponent(sb, right->scale_min_exponent);
            if (!grouped)
                exponents[term] +=
                    qg_stored_exponent(a, left->min_exponent) + qg_stored_exponent(b, right->min_exponent);
        }
        c = qg_step(adder, terms, exponents, grouped ? adder->block / QG_GROUP : adder->block, c);
    }
    return c;
}
