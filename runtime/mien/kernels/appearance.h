/* Appearance descriptors, for deciding whether two frames show the same face. */
#pragma once
#include "align.h"

#define MIEN_APPEARANCE_POINTS 32
#define MIEN_MATCH_FEATURES 10

/* The descriptors at some of a face's landmarks, with their sums and their sums of squares about the mean. */
typedef struct {
    int16_t descriptors[MIEN_APPEARANCE_POINTS][MIEN_DESCRIPTOR];
    float sums[MIEN_APPEARANCE_POINTS], variances[MIEN_APPEARANCE_POINTS];
    float directions[MIEN_DIRECTIONS]; /* the fraction of each in all the descriptors */
} mien_appearance;

/* `points` are MIEN_APPEARANCE_POINTS of the crop's landmarks. */
void mien_extract_appearance(const mien_crop *crop, const uint8_t *points, mien_appearance *appearance);

/* Writes MIEN_MATCH_FEATURES features. The first eight are the distances between the two faces' descriptors, averaged
 * by octile from the nearest: a hand or a smile raises some of them, and another face all. The last two are the
 * differences in variance and in directions, which are large under noise or blur and small between people. */
void mien_compute_match_features(const mien_appearance *first, const mien_appearance *second, float *features);

/* Returns the one output of `network` for those features. */
float mien_compute_match_logit(const mien_mlp *network, const mien_appearance *first, const mien_appearance *second);
