/* Non-maximum suppression. */
#pragma once
#include <stdint.h>

typedef struct {
    double left, top, right, bottom, score;
} mien_window;

/* Merges the best of `count` windows (one or more) with all whose intersection over union with it is `min_overlap` or
 * more. Writes their mean, weighted by score + 1, with the best score. Returns how many windows remain, which are moved
 * to the front. */
int32_t mien_merge_overlapping_windows(mien_window *windows, int32_t count, double min_overlap, mien_window *group);
