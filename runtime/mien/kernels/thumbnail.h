/* Whether a tracked face's pixels have changed since it was last observed. */
#pragma once
#include "observation.h"

/* The middle of a face, from the brows to below the lips. All zeros is empty. */
typedef struct {
    float x, y, size; /* the face's centroid, and the geometric mean of its box's sides */
    uint8_t pixels[24][16];
} mien_thumbnail;

/* Returns 1 if `image` matches `reference`: the root mean square difference of every block of 4 x 4 pixels is below
 * `max_difference` times that of the reference's vertical neighbours. Otherwise replaces `reference`. The thumbnail
 * follows `observation`, the face's latest, and never matches in the frame in which it moves. */
int32_t mien_match_thumbnail(mien_thumbnail *reference, const mien_image *image, const mien_observation *observation,
                             float max_difference);
