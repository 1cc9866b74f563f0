#include "simd.h"

#include "suppression.h"

MIEN_INLINE double intersect_lengths(double low, double high, double other_low, double other_high)
{
    const double length = (high < other_high ? high : other_high) - (low > other_low ? low : other_low);
    return length > 0 ? length : 0;
}

MIEN_INLINE double intersect_areas(mien_window a, mien_window b)
{
    return intersect_lengths(a.left, a.right, b.left, b.right) * intersect_lengths(a.top, a.bottom, b.top, b.bottom);
}

int32_t mien_merge_overlapping_windows(mien_window *windows, int32_t count, double min_overlap, mien_window *group)
{
    mien_window best = windows[0], sum = {0};
    for (int32_t i = 1; i < count; i++)
        if (windows[i].score > best.score) best = windows[i];

    int32_t remaining_count = 0;
    double total = 0;
    for (int32_t i = 0; i < count; i++) {
        const mien_window window = windows[i];
        const double intersection = intersect_areas(window, best), weight = window.score + 1;
        if (intersection < min_overlap * (intersect_areas(window, window) + intersect_areas(best, best) - intersection)) {
            windows[remaining_count++] = window;
            continue;
        }
        sum.left += weight * window.left, sum.right += weight * window.right;
        sum.top += weight * window.top, sum.bottom += weight * window.bottom;
        total += weight;
    }
    *group = (mien_window){sum.left / total, sum.top / total, sum.right / total, sum.bottom / total, best.score};
    return remaining_count;
}
