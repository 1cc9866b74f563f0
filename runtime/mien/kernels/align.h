/* Face alignment by the supervised descent method (SDM). */
#pragma once
#include "crop.h"
#include "dense.h"

#define MIEN_MAX_MODES 127
#define MIEN_DESCRIPTOR 32 /* 2 x 2 cells of 8 directions */

#define MIEN_MAX_HIDDEN 256
#define MIEN_MAX_ACTIVATION 1023 /* so that no sum of products exceeds 32 bits */

/* One regression step, from descriptors at some of the landmarks. The outputs of `filters` and `hidden` are rounded
 * and clamped to 0..MIEN_MAX_ACTIVATION. Either may have no outputs, and a step with neither is linear. */
typedef struct {
    int32_t cell_size; /* 1 to 16 crop pixels */
    int32_t point_count;
    const uint8_t *points;
    mien_dense filters;          /* up to 32 for each point, which read its descriptor and replace it */
    mien_dense hidden;           /* reads all points' filters */
    mien_dense output;           /* reads filters and hidden units; gives the first modes' weights, then a logit */
    const float *anchor_weights; /* (points x 2) x outputs: the anchors' contribution to the output */
    float logit_decay;           /* the fraction of the previous step's logit that is added to this one's */
} mien_step;

/* The steps that run on one crop. */
typedef struct {
    const mien_step *steps;
    int32_t step_count;
    const float *modes; /* modes x (points x 2) */
} mien_pass;

typedef struct {
    float logit;        /* that the landmarks lie on a face */
    float displacement; /* root mean square, in crop pixels */
} mien_alignment;

/* When to stop repeating a pass. */
typedef struct {
    int32_t max_iterations;
    float min_displacement, min_logit;
} mien_stopping_criteria;

/* Computes descriptors around these points of the crop's shape. `anchors` (points x 2) are the positions that were
 * read, which lie on the pixel grid, minus the mean shape: regressing from them cancels the rounding. */
void mien_compute_descriptors(const mien_crop *crop, const uint8_t *points, int32_t count, int32_t cell_size,
                              int16_t *descriptors, float *anchors);

/* Warps the face at `landmarks` into `crop`, and updates them and the crop's shape by one pass. */
mien_alignment mien_run_pass(const mien_pass *pass, mien_crop *crop, const mien_image *image, float *landmarks);

/* Repeats a pass until one of the criteria is met. Returns the last alignment logit. */
float mien_track_landmarks(const mien_pass *pass, mien_crop *crop, const mien_image *image, float *landmarks,
                           const mien_stopping_criteria *criteria);
