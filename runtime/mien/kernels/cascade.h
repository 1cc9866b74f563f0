/* Running a cascade over a tile: a grid of windows, two pixels apart, on a small grey image. */
#pragma once
#include <stdint.h>

#include "image.h"

/* A row of a tile has MIEN_TILE_PITCH elements. In `planes` its even pixels fill the first half and its odd
 * pixels the second, so that one vector load reads the same pixel of many neighbouring windows.
 *
 * Channels are stored at the four pixels of each 2 by 2 cell, and describe the block of 4 by 4 that starts there:
 * the mean of its middle four, its darkest pixel, and a quarter of the sums of its horizontal and vertical
 * differences, up to 255. A window's contrast is the mean of the last two's sum,
 * and its threshold at level k is k (k + 3) / 64 of that. */
enum {
    MIEN_TILE_PITCH = 640,
    MIEN_TILE_COLUMNS = 256,
    MIEN_TILE_ROWS = 128,
    MIEN_MAX_WINDOW = 96,
    MIEN_MAX_DEPTH = 4,
    MIEN_THRESHOLD_LEVELS = 8
};

/* Learners lie in stage order. A stage's `shared` learners add to a sum that later stages inherit, and its
 * `own` ones count for it alone. A window survives if the two together reach `threshold`. */
typedef struct {
    int32_t shared, own, threshold;
} mien_stage;

/* Four tests `first - second > threshold`, the first one the highest bit, choose a vote. For channels, `thresholds` holds
 * their levels times MIEN_TILE_COLUMNS. */
typedef struct {
    uint16_t first[4], second[4];
    int16_t thresholds[4];
    int8_t votes[16];
} mien_fern;

typedef struct {
    int32_t top_left, top_right, bottom_left, bottom_right;
} mien_corners;

/* Whether the weighted sum of the rectangles reaches `threshold` times the window's contrast. */
typedef struct {
    mien_corners rectangles[3];
    int32_t weights[3];
    float threshold;
} mien_haar_test;

typedef struct {
    int32_t width, height, stage_count;
    const mien_stage *stages;
    const mien_fern *ferns;
    /* In place of ferns: `depth` Haar tests and 2^depth votes for each learner. Contrast is the area of
     * `inner` times its standard deviation, and must pass `min_contrast`. */
    const mien_haar_test *haar_tests;
    const int16_t *haar_votes;
    int32_t depth, inner_area;
    mien_corners inner;
    float min_contrast;
} mien_cascade;

/* A window that survived, and by how much it passed the last stage. */
typedef struct {
    int32_t column, row, margin;
} mien_hit;

/* Fill `width` by `height` pixels of `grey`, each the mean of 2 by 2 samples of the image. The samples start
 * at (x, y) and lie `step` apart, in 16.16 fixed point. `width` is at most MIEN_TILE_PITCH. */
void mien_downsample_image(const mien_image *image, int32_t x, int32_t y, int32_t step, int32_t width, int32_t height,
                           int32_t pitch, uint8_t *grey);

typedef struct {
    double x, y, width, height;
} mien_box;

/* Fills `boxes` of the image with middle grey, in a tile whose corner is at (x, y) and whose pixels are `zoom` wide. */
void mien_mask_boxes(uint8_t *grey, int32_t width, int32_t height, double x, double y, double zoom,
                     const mien_box *boxes, int32_t box_count);

/* All return the number of hits: the windows that pass every stage by `min_margin` votes or more. `planes` has as many
 * rows as `grey`; `sums` and `squares` have one more. */
int32_t mien_scan_channels(const mien_cascade *cascade, const uint8_t *grey, int32_t columns, int32_t rows,
                           int32_t min_margin, int8_t *planes, mien_hit *hits);
int32_t mien_scan_pixels(const mien_cascade *cascade, const uint8_t *grey, int32_t columns, int32_t rows,
                         int32_t min_margin, int8_t *planes, mien_hit *hits);
int32_t mien_scan_haar(const mien_cascade *cascade, const uint8_t *grey, int32_t columns, int32_t rows,
                       int32_t min_margin, uint32_t *sums, uint32_t *squares, mien_hit *hits);
