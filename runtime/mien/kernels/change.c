#include "simd.h"

#include <stdlib.h>

#include "change.h"

enum { MAX_NOISE = 5 }; /* a larger median difference is motion, not noise */

MIEN_INLINE int32_t compute_median_difference(const uint8_t *reference, const uint8_t *current, int32_t count)
{
    int32_t median = 0;
    for (; median < MAX_NOISE; median++) {
        int32_t within = 0;
        for (int32_t i = 0; i < count; i++) within += abs(current[i] - reference[i]) <= median;
        if (2 * within >= count) break;
    }
    return median;
}

MIEN_INLINE void copy_region(uint8_t *reference, const uint8_t *current, int32_t width, int32_t height,
                             mien_bounds region)
{
    const int32_t left = clamp_i32(region.left, 0, width), right = clamp_i32(region.right, left, width);
    for (int32_t y = max_i32(region.top, 0); y < min_i32(region.bottom, height); y++)
        memcpy(reference + y * width + left, current + y * width + left, right - left);
}

MIEN_KERNEL int32_t mien_find_change(uint8_t *reference, const uint8_t *current, int32_t width, int32_t height,
                                     const mien_bounds *excluded, int32_t count, mien_bounds *changes)
{
    const int32_t noise = 2 + 4 * compute_median_difference(reference, current, width * height);
    for (int32_t i = 0; i < count; i++) copy_region(reference, current, width, height, excluded[i]);

    mien_bounds bounds = {width, height, 0, 0};
    for (int32_t y = 0; y + 1 < height; y++)
        for (int32_t x = 0, i = y * width; x + 1 < width; x++, i++) {
            if (abs(current[i] - reference[i]) <= noise) continue;
            int32_t neighbours = 0;
            for (int32_t k = 1; k < 4; k++) {
                const int32_t other = i + k / 2 * width + k % 2;
                neighbours += abs(current[other] - reference[other]) > noise;
            }
            if (neighbours < (count ? 3 : 1)) continue;
            bounds =
                (mien_bounds){min_i32(bounds.left, x), min_i32(bounds.top, y), max_i32(bounds.right, x + 2), y + 2};
        }
    copy_region(reference, current, width, height, bounds);
    *changes = bounds;
    return bounds.right > 0;
}
