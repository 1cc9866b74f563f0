#include "traversal.h"

#include <math.h>

#include "refine.h"

MIEN_INLINE int32_t find_leaves(const mien_leaf_optimizer *optimizer, const mien_draw *tree_ranges)
{
    int32_t leaf_count = 0;
    for (int32_t f = 0; f < optimizer->forest_count; f++)
        for (mien_draw draw = tree_ranges[f]; draw.count;) {
            int32_t *leaves = optimizer->leaves + leaf_count;
            const int32_t count =
                traverse_batch((const mien_forest *)optimizer->forests + f, &draw, optimizer->inputs, leaves);
            const int32_t first_leaf = optimizer->first_leaf[f];
            for (int32_t i = 0; i < count; i++) leaves[i] += first_leaf;
            leaf_count += count;
        }
    return leaf_count;
}

MIEN_INLINE void apply_gradient_step(const mien_leaf_optimizer *optimizer, int32_t leaf_count, const float *target,
                                     float learning_rate, float *scores)
{
    const ptrdiff_t block_count = optimizer->stride / 8;
    const int32_t *leaves = optimizer->leaves;
    f32x8 *values = (f32x8 *)optimizer->values;
    for (ptrdiff_t block = 0; block < block_count; block++) {
        f32x8 sum = {0};
        for (int32_t i = 0; i < leaf_count; i++) sum += values[leaves[i] * block_count + block];
        ((f32x8 *)scores)[block] += sum / (float)leaf_count;
    }
    if (!learning_rate) return;

    float step[MIEN_MAX_LABELS] = {0}, max_score = -INFINITY, total = 0;
    for (int32_t k = 0; k < optimizer->label_count; k++) max_score = scores[k] > max_score ? scores[k] : max_score;
    for (int32_t k = 0; k < optimizer->label_count; k++) total += step[k] = expf(scores[k] - max_score);
    for (int32_t k = 0; k < optimizer->label_count; k++) step[k] = learning_rate * (target[k] - step[k] / total);
    for (ptrdiff_t block = 0; block < block_count; block++) {
        const f32x8 change = ((f32x8 *)step)[block];
        for (int32_t i = 0; i < leaf_count; i++) values[leaves[i] * block_count + block] += change;
    }
}

MIEN_KERNEL void mien_update_leaves(const mien_leaf_optimizer *optimizer, const int32_t *current,
                                    const int32_t *earlier, const int32_t *tree_ranges, const float *targets,
                                    const float *learning_rates, int32_t count, float *scores)
{
    const ptrdiff_t feature_count = optimizer->feature_count, stride = optimizer->stride;
    for (ptrdiff_t i = 0; i < count; i++) {
        const uint8_t *features = optimizer->features + current[i] * feature_count;
        set_values(optimizer->inputs, features, feature_count);
        if (earlier)
            set_changes(optimizer->inputs, features, optimizer->features + earlier[i] * feature_count, feature_count);
        const int32_t leaf_count = find_leaves(optimizer, (const mien_draw *)tree_ranges + i * optimizer->forest_count);
        if (leaf_count)
            apply_gradient_step(optimizer, leaf_count, targets + i * stride, learning_rates[i], scores + i * stride);
    }
}
