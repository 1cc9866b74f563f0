/* The inner loops of boosting shallow trees. Inputs are binned, and stored a column at a time. */
#pragma once
#include <stdint.h>

#define MIEN_BOOST_BINS 32
#define MIEN_BOOST_LANES 8 /* seven gradients, then the example's weight */

/* Writes the bin of one block of inputs for some examples: columns[k][i] = bins[k][255 + input k of example i].
 * An input is a feature of the example's current frame, less that of its earlier one if `earlier` is given. */
void mien_bin_inputs(const uint8_t *features, int64_t feature_count, const int32_t *current, const int32_t *earlier,
                     int32_t count, const uint8_t *bins, uint8_t *columns, int64_t column_length);

/* For each of a level's nodes, the candidate column and the bin above which examples go right, that best separate
 * their gradients (count x 8). `histograms` is scratch for nodes x bins x 8. */
void mien_find_best_splits(const uint8_t *columns, int64_t column_length, const int32_t *candidates,
                           int32_t candidate_count, const uint8_t *nodes, const float *gradients, int32_t count,
                           int32_t node_count, float damping, float *histograms, int32_t *inputs,
                           uint8_t *threshold_bins, float *gains);

/* Moves examples from their node in one level to their node in the next. */
void mien_descend_level(const uint8_t *columns, int64_t column_length, const int32_t *inputs,
                        const uint8_t *threshold_bins, int32_t node_count, const uint8_t *nodes, int32_t count,
                        uint8_t *next_nodes);

/* Adds its leaf's row of `leaf_values` to each example's row of `scores`. Rows are `stride` long, a multiple of 8. */
void mien_add_leaf_values(const float *leaf_values, int32_t stride, const uint8_t *leaves, int32_t count,
                          float *scores);
