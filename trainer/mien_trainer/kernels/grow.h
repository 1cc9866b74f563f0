/* Algorithm 1 of the forest paper: growing one tree from random candidate splits. */
#pragma once
#include <stdint.h>

#define MIEN_MAX_THRESHOLDS 32
#define MIEN_MAX_PER_LABEL 30000 /* examples in a bootstrap; they are counted in 16 bits */

/* A frame, or a pair of frames. A node's examples are always in order of label. */
typedef struct {
    int32_t current, earlier, label;
} mien_example;

/* Inputs first to first + count - 1, of which a node tries `candidates`, with thresholds from low to high - 1. */
typedef struct {
    int32_t first, count, candidates, low, high;
} mien_template;

typedef struct {
    const uint8_t *columns; /* features x frames; input `feature_count + i` is the change in feature i (Eq. 4) */
    const mien_template *templates;
    int32_t feature_count, frame_count, label_count, template_count;
    int32_t threshold_count, max_depth;
    int32_t entropy; /* the impurity: Shannon's entropy, or else Gini's */
} mien_grower;

typedef struct {
    int32_t begin, end, depth, parent, leaf_flag;
} mien_pending_node;

/* For a bootstrap of n examples. The first three are scratch. */
typedef struct {
    mien_pending_node *queue;       /* 2 n */
    mien_example *partition_buffer; /* n */
    int16_t *values;                /* n */
    int32_t *splits;                /* n x (input, threshold, flags), in level order */
    int8_t *leaves;                 /* n x labels: each label's fraction of the leaf, out of 127 */
} mien_tree_buffers;

/* The impurity H, times the number of examples, that each of MIEN_MAX_THRESHOLDS thresholds leaves; infinite if
 * it splits nothing off. `values` holds `runs` runs of one label each, which stop at `ends`. */
void mien_compute_impurities(const int16_t *values, const int32_t *ends, int32_t runs, const int16_t *thresholds,
                             int32_t entropy, float *impurities);

/* Grows a tree, reordering `examples`, and returns its number of splits. */
int32_t mien_grow_tree(const mien_grower *grower, mien_example *examples, int32_t count, uint32_t seed,
                       const mien_tree_buffers *tree);
