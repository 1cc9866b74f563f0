/* Sampling, traversing and averaging trees. */
#pragma once
#include "dense.h"

#define MIEN_MAX_LABELS 64

/* `test` is 4 threshold + 1 if the left child is a leaf + 2 if the right one is. Inputs are kept multiplied by
 * four, so that "input > test" is "value > threshold" whatever the flags are. */
typedef struct {
    uint16_t feature;
    int16_t test;
} mien_split;

typedef struct {
    int32_t tree_count;
    int32_t depth;              /* if all trees are complete and equally deep; otherwise 0 */
    const mien_split *splits;   /* tree by tree, each level by level */
    const int8_t *leaves;       /* leaves x labels, and 8 more readable bytes */
    const int32_t *roots;       /* only without a depth: a split's index, or ~(a leaf's index) */
    const int32_t *children;    /* likewise, splits x (left, right) */
} mien_forest;

/* Trees first, first + 1, ... of a forest, wrapping around at its end. */
typedef struct {
    int32_t first, count;
} mien_draw;

/* A frame is classified in rows: row 0 is the frame alone, and row 1 + m pairs it with earlier frame m. */
typedef struct {
    int32_t label_count, input_count, bin_count, pair_count;
    int32_t static_count;    /* 1, or a forest for each pose bin */
    int32_t condition_count; /* pairwise forests in a bin: 0, 1, or one for each earlier label */
    const mien_forest *forests; /* the static ones, then the pairwise ones bin by bin */
    int32_t static_trees, pair_trees;
    int32_t has_refined_leaves;
    float static_scale, pair_scale, static_weight;
    const mien_dense *static_linear, *pair_linear; /* either may be null */

    int16_t *split_inputs; /* 2 x inputs, scratch */
    mien_draw *draws;     /* rows x forests */
    int32_t *sums;        /* rows x labels */
    float *scores;        /* 2 x labels: log probabilities from the frame alone, and from its pairs */
} mien_predictor;

/* Writes the encoder's outputs, rounded to uint8_t, and then a speech level of 0. */
void mien_encode_inputs(const mien_mlp *encoder, const void *encoder_inputs, uint8_t *inputs);

/* Eq. 10: fills `draws`. `priors` is pairs x labels; a row's sum is that pair's weight, and 0 leaves it out. */
void mien_sample_trees(mien_predictor *predictor, const float *pose_weights, const float *priors);

/* Fills `sums` from the sampled trees. `earlier` is pairs x inputs. */
void mien_sum_leaves(mien_predictor *predictor, const uint8_t *inputs, const uint8_t *earlier);

/* Eqs. 5 to 9: fills `scores` from `sums` and the linear terms. */
void mien_combine_scores(mien_predictor *predictor, const uint8_t *inputs, const uint8_t *earlier,
                         const float *priors);

/* The three steps above. */
void mien_predict(mien_predictor *predictor, const float *pose_weights, const uint8_t *inputs,
                  const uint8_t *earlier, const float *priors);
