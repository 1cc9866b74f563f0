#include "traversal.h"

enum { LANES = 8 };

/* GCC 12 would convert lane by lane on NEON. */
MIEN_INLINE i16x8 widen_lanes(i8x8 v)
{
    const i8x16 whole = (i8x16)(i64x2){(int64_t)v};
    return (i16x8)__builtin_shufflevector(whole, whole, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7) >> 8;
}

MIEN_INLINE void add_leaves(const int8_t *values, ptrdiff_t labels, const int32_t *leaves, int32_t count, int32_t *sums)
{
    for (int32_t label = 0; label < labels; label += LANES) {
        i16x8 sum = {0};
#pragma GCC unroll 4
        for (int32_t i = 0; i < count; i++) sum += widen_lanes(*(const i8x8 *)(values + leaves[i] * labels + label));
        for (int32_t k = 0; k < min_i32(LANES, labels - label); k++) sums[label + k] += sum[k];
    }
}

MIEN_INLINE void add_trees(const mien_forest *forest, mien_draw draw, const int16_t *inputs, int32_t labels,
                           int32_t *sums)
{
    int32_t leaves[BATCH];
    while (draw.count) {
        const int32_t count = traverse_batch(forest, &draw, inputs, leaves);
        add_leaves(forest->leaves, labels, leaves, count, sums);
    }
}

MIEN_KERNEL void mien_sum_leaves(mien_predictor *predictor, const uint8_t *inputs, const uint8_t *earlier)
{
    const ptrdiff_t width = predictor->input_count, labels = predictor->label_count;
    const int32_t forests = predictor->static_count + predictor->bin_count * predictor->condition_count;

    memset(predictor->sums, 0, (predictor->pair_count + 1) * labels * sizeof *predictor->sums);
    set_values(predictor->split_inputs, inputs, width);
    for (int32_t row = 0; row <= predictor->pair_count; row++) {
        const mien_draw *draws = predictor->draws + row * forests;
        int32_t has_trees = 0;
        for (int32_t f = 0; f < forests; f++) has_trees |= draws[f].count;
        if (row && has_trees) set_changes(predictor->split_inputs, inputs, earlier + (row - 1) * width, width);
        for (int32_t f = 0; f < forests; f++)
            add_trees(&predictor->forests[f], draws[f], predictor->split_inputs, labels, predictor->sums + row * labels);
    }
}
