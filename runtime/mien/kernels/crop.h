/* The canonical crop of a face and its integral channels. */
#pragma once
#include "image.h"

#define MIEN_DIRECTIONS 8
#define MIEN_MAX_CROP 512
#define MIEN_MAX_POINTS 256

typedef struct {
    int32_t size, point_count;
    const float *mean_shape; /* points x 2, in crop pixels */
    mien_similarity_transform transform;
    float *shape;     /* points x 2: the landmarks, in crop pixels */
    uint8_t *samples; /* (2 size + 5) x (2 size + 4), scratch */
    uint8_t *pixels;  /* size^2 */
    /* (size + 1)^2 x 8 running sums of gradient by direction, modulo 2^16: exact for boxes of up to 256 pixels.
     * The paper's ninth channel, the magnitude, is the sum of the eight. */
    uint16_t *integrals;
} mien_crop;

/* Warps the image so that `landmarks` best match the mean shape, and fills every field from `transform` on. */
void mien_warp_face(mien_crop *crop, const mien_image *image, const float *landmarks);

/* Fills `integrals` from `pixels`. */
void mien_compute_integrals(mien_crop *crop);
