/* The paper's three static feature templates, computed for a whole pool at once. */
#pragma once
#include "crop.h"

typedef struct {
    int32_t distance_count, angle_count, box_count;
    const uint8_t *distances; /* count x (a, b) */
    const uint8_t *angles;    /* count x (a, b, c, 1 for the cosine or 0 for the sine); b is the vertex */
    const float *low, *gain;  /* for each distance, then each angle: feature = (value - low) gain */
    const uint8_t *triangles; /* count x 3 */
    const float *barycentric; /* count x 3 */
    const uint8_t *box_sizes; /* count x (width, height), in crop pixels */
    int32_t square_roots;     /* whether a box's value x is stored as sqrt(255 x) */
} mien_pool;

/* Distances (Eq. 2), then angles (Eq. 3), of 68 points, before they are scaled to 8 bits. */
void mien_compute_geometry(const mien_pool *pool, const float *shape, float *values);

/* One byte a feature: distances, angles, eight directions for each box, then a magnitude for each box.
 * `values` is scratch for the geometry. */
void mien_extract_features(const mien_pool *pool, const mien_crop *crop, float *values, uint8_t *features);
