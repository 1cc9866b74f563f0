#include "simd.h"

#include "boost.h"

enum { TILE_SIZE = 64, INPUT_VALUE_COUNT = 511, BLOCK_SIZE = 2048 };

MIEN_KERNEL void mien_bin_inputs(const uint8_t *features, int64_t feature_count, const int32_t *current,
                                 const int32_t *earlier, int32_t count, const uint8_t *bins, uint8_t *columns,
                                 int64_t column_length)
{
    /* This is a transposition, so it goes by tiles that stay in the cache. */
    for (int64_t left = 0; left < feature_count; left += TILE_SIZE)
        for (int32_t top = 0; top < count; top += TILE_SIZE) {
            const int32_t row_count = min_i32(TILE_SIZE, count - top),
                          column_count = min_i32(TILE_SIZE, feature_count - left);
            int16_t tile[TILE_SIZE][TILE_SIZE];
            for (int32_t i = 0; i < row_count; i++) {
                const uint8_t *current_row = features + current[top + i] * feature_count + left;
                for (int32_t k = 0; k < column_count; k++) tile[i][k] = 255 + current_row[k];
                if (!earlier) continue;
                const uint8_t *earlier_row = features + earlier[top + i] * feature_count + left;
                for (int32_t k = 0; k < column_count; k++) tile[i][k] -= earlier_row[k];
            }
            for (int32_t k = 0; k < column_count; k++) {
                const uint8_t *bin_table = bins + (left + k) * INPUT_VALUE_COUNT;
                uint8_t *column = columns + (left + k) * column_length + top;
                for (int32_t i = 0; i < row_count; i++) column[i] = bin_table[tile[i][k]];
            }
        }
}

/* How much of the squared gradient a leaf's mean would explain. */
MIEN_INLINE float compute_explained_gradient(f32x8 sum, float damping)
{
    f32x8 squares = sum * sum * (f32x8){1, 1, 1, 1, 1, 1, 1, 0};
    squares += __builtin_shufflevector(squares, squares, 4, 5, 6, 7, 0, 1, 2, 3);
    squares += __builtin_shufflevector(squares, squares, 2, 3, 0, 1, 6, 7, 4, 5);
    return (squares[0] + squares[1]) / (sum[MIEN_BOOST_LANES - 1] + damping);
}

MIEN_KERNEL void mien_find_best_splits(const uint8_t *columns, int64_t column_length, const int32_t *candidates,
                                       int32_t candidate_count, const uint8_t *nodes, const float *gradients,
                                       int32_t count, int32_t node_count, float damping, float *histograms,
                                       int32_t *inputs, uint8_t *threshold_bins, float *gains)
{
    f32x8 *sums = (f32x8 *)histograms;
    for (int32_t node = 0; node < node_count; node++)
        gains[node] = 0, inputs[node] = candidates[0], threshold_bins[node] = MIEN_BOOST_BINS - 1;

    for (int32_t c = 0; c < candidate_count; c++) {
        const uint8_t *column = columns + candidates[c] * column_length;
        memset(sums, 0, node_count * MIEN_BOOST_BINS * sizeof *sums);
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < count; i++)
            sums[nodes[i] * MIEN_BOOST_BINS + column[i]] += ((const f32x8 *)gradients)[i];

        for (int32_t node = 0; node < node_count; node++) {
            f32x8 *cumulative = sums + node * MIEN_BOOST_BINS;
            for (int32_t bin = 1; bin < MIEN_BOOST_BINS; bin++) cumulative[bin] += cumulative[bin - 1];
            const f32x8 total = cumulative[MIEN_BOOST_BINS - 1];
            const float parent_score = compute_explained_gradient(total, damping);
            for (int32_t bin = 0; bin < MIEN_BOOST_BINS - 1; bin++) {
                const float gain = compute_explained_gradient(cumulative[bin], damping) +
                                   compute_explained_gradient(total - cumulative[bin], damping) - parent_score;
                if (gain > gains[node]) gains[node] = gain, inputs[node] = candidates[c], threshold_bins[node] = bin;
            }
        }
    }
}

/* Every node's test is made on every example and masked, which is more work than a look-up, but vectorises. */
MIEN_KERNEL void mien_descend_level(const uint8_t *columns, int64_t column_length, const int32_t *inputs,
                                    const uint8_t *threshold_bins, int32_t node_count, const uint8_t *nodes,
                                    int32_t count, uint8_t *restrict next_nodes)
{
    for (ptrdiff_t start = 0; start < count; start += BLOCK_SIZE) {
        const ptrdiff_t end = min_i32(start + BLOCK_SIZE, count);
        for (ptrdiff_t i = start; i < end; i++) next_nodes[i] = 2 * nodes[i];
        for (uint8_t node = 0; node < node_count; node++) {
            const uint8_t *column = columns + inputs[node] * column_length, threshold_bin = threshold_bins[node];
            for (ptrdiff_t i = start; i < end; i++) next_nodes[i] += (nodes[i] == node) & (column[i] > threshold_bin);
        }
    }
}

MIEN_KERNEL void mien_add_leaf_values(const float *leaf_values, int32_t stride, const uint8_t *leaves, int32_t count,
                                      float *scores)
{
    for (ptrdiff_t k = 0; k < stride; k += MIEN_BOOST_LANES)
        for (ptrdiff_t i = 0; i < count; i++)
            *(f32x8 *)(scores + i * stride + k) += *(const f32x8 *)(leaf_values + leaves[i] * stride + k);
}
