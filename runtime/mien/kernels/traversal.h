/* Tree traversal. The trainer includes this too, so that it reaches the same leaves as the device. */
#pragma once
#include "simd.h"

#include "forest.h"

enum { BATCH = 256, INTERLEAVED = 8 }; /* 256 leaves of 8 bits cannot overflow a 16-bit sum */

enum { MAX_PREFETCH_DEPTH = 6 }; /* traversing a tree no deeper than this reads most of its cache lines */

/* Reads a split in one load. Model files are little-endian, and so are the machines that run them. */
MIEN_INLINE int branches_right(const mien_split *split, const int16_t *inputs)
{
    int32_t word;
    memcpy(&word, split, sizeof word);
    return inputs[word & 0xffff] > word >> 16;
}

/* NEON cannot gather, so a few trees are traversed together in general registers: there is no branch to mispredict, and
 * one tree's loads hide the latency of another's. Nodes count from 1, which makes node n's children 2n and 2n + 1. */
MIEN_INLINE void traverse_interleaved(const mien_forest *forest, ptrdiff_t first, int32_t count, const int16_t *inputs,
                                      int32_t *restrict leaves)
{
    const ptrdiff_t width = (ptrdiff_t)1 << forest->depth;
    const mien_split *trees[INTERLEAVED];
    size_t nodes[INTERLEAVED];
    for (int32_t i = 0; i < count; i++) {
        trees[i] = forest->splits + (first + i) * (width - 1) - 1;
        MIEN_SCALAR(trees[i]);
        nodes[i] = 2 + branches_right(trees[i] + 1, inputs);
    }
    for (int32_t level = 1; level < forest->depth; level++)
        for (int32_t i = 0; i < count; i++) nodes[i] += nodes[i] + branches_right(trees[i] + nodes[i], inputs);
    for (int32_t i = 0; i < count; i++) {
        size_t leaf = (first + i - 1) * width + nodes[i];
        MIEN_SCALAR(leaf);
        leaves[i] = leaf;
    }
}

/* Out of line, to have the registers to itself. */
__attribute__((noinline)) static void traverse_complete(const mien_forest *forest, ptrdiff_t first, int32_t count,
                                                        const int16_t *inputs, int32_t *restrict leaves)
{
    const ptrdiff_t splits = ((ptrdiff_t)1 << forest->depth) - 1;
    if (forest->depth <= MAX_PREFETCH_DEPTH) prefetch(forest->splits + first * splits, count * splits * sizeof(mien_split));
    for (; count >= INTERLEAVED; count -= INTERLEAVED, first += INTERLEAVED, leaves += INTERLEAVED)
        traverse_interleaved(forest, first, INTERLEAVED, inputs, leaves);
    for (; count > 0; count--) traverse_interleaved(forest, first++, 1, inputs, leaves++);
}

/* Trees of any shape advance a level at a time; those that have reached a leaf drop out of the batch. */
MIEN_INLINE void traverse_irregular(const mien_forest *forest, int32_t first, int32_t count, const int16_t *inputs,
                                    int32_t *restrict leaves)
{
    int32_t nodes[BATCH], active_count = 0, leaf_count = 0;
    for (int32_t i = 0; i < count; i++) {
        const int32_t root = forest->roots[first + i];
        if (root < 0) leaves[leaf_count++] = ~root;
        else nodes[active_count++] = root;
    }
    while (active_count) {
        const int32_t level = active_count;
        active_count = 0;
        for (int32_t i = 0; i < level; i++) {
            const int32_t next = forest->children[2 * nodes[i] + branches_right(forest->splits + nodes[i], inputs)];
            nodes[active_count] = next, active_count += next >= 0;
            leaves[leaf_count] = ~next, leaf_count += next < 0;
        }
    }
}

/* Traverses up to BATCH trees of `draw`, removes them from it and returns their count. Leaves are unordered. */
MIEN_INLINE int32_t traverse_batch(const mien_forest *forest, mien_draw *draw, const int16_t *inputs, int32_t *leaves)
{
    const int32_t count = min_i32(min_i32(BATCH, draw->count), forest->tree_count - draw->first);
    if (forest->depth) traverse_complete(forest, draw->first, count, inputs, leaves);
    else traverse_irregular(forest, draw->first, count, inputs, leaves);
    draw->first = (draw->first + count) % forest->tree_count;
    draw->count -= count;
    return count;
}

/* The first half of the split inputs: the current frame's values. */
MIEN_INLINE void set_values(int16_t *restrict inputs, const uint8_t *features, ptrdiff_t width)
{
    for (ptrdiff_t k = 0; k < width; k++) inputs[k] = 4 * features[k];
}

/* The second half: their changes since an earlier frame (Eq. 4). */
MIEN_INLINE void set_changes(int16_t *restrict inputs, const uint8_t *features, const uint8_t *earlier, ptrdiff_t width)
{
    for (ptrdiff_t k = 0; k < width; k++) inputs[width + k] = 4 * (features[k] - earlier[k]);
}
