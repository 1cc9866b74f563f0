/* Finding where an image has changed by more than its noise. */
#pragma once
#include <stdint.h>

/* Of pixels; `right` and `bottom` are one past the last. */
typedef struct {
    int32_t left, top, right, bottom;
} mien_bounds;

/* Compares two grey thumbnails outside the `excluded` regions. If they differ, writes the bounds of the changes, copies
 * that region to `reference` and returns 1. The rest of `reference` stays, so that slow changes accumulate.
 *
 * A change is two neighbouring pixels, which noise seldom gives. With excluded regions (people in view) it is a block
 * of 2 by 2, which their moving outlines seldom give. */
int32_t mien_find_change(uint8_t *reference, const uint8_t *current, int32_t width, int32_t height,
                         const mien_bounds *excluded, int32_t count, mien_bounds *changes);
