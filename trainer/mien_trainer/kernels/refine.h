/* Stochastic gradient descent on the leaves of forests whose splits are fixed. */
#pragma once
#include <stdint.h>

typedef struct {
    const void *forests; /* the runtime's mien_forest array */
    int32_t forest_count, label_count;
    int32_t stride;            /* of a row of labels in `values`, `targets` and `scores`: a multiple of 8 */
    const int64_t *first_leaf; /* each forest's first row in `values` */
    float *values;
    const uint8_t *features;
    int32_t feature_count;
    int16_t *inputs; /* scratch: 2 x feature_count */
    int32_t *leaves; /* scratch: one for each sampled tree */
} mien_leaf_optimizer;

/* Processes `count` examples in order. For each, adds the mean of the leaves that it reaches in its `tree_ranges`
 * (forests x (first, count)) to its `scores`, and moves those leaves down the gradient of the cross-entropy, times its
 * learning rate. `earlier` is null for single frames. */
void mien_update_leaves(const mien_leaf_optimizer *optimizer, const int32_t *current, const int32_t *earlier,
                        const int32_t *tree_ranges, const float *targets, const float *learning_rates, int32_t count,
                        float *scores);
