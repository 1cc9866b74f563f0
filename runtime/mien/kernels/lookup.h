/* Sampling 16 pixels of a nearly horizontal line at once, by table lookups in the grey rows that it crosses. That takes
 * under half the instructions of reading them one by one. */
#pragma once
#include "simd.h"

#include <stdlib.h>

/* The arguments of `mien_sample_lines`. */
typedef struct {
    const int32_t *starts;
    int32_t count, dx, dy, length;
} line_set;

#if defined(__aarch64__)
#define MIEN_LOOKUP
MIEN_INLINE int has_lookup(void) { return 1; }
#elif defined(MIEN_AVX2)
#define MIEN_LOOKUP MIEN_AVX2
MIEN_INLINE int has_lookup(void) { return has_avx2(); }
#else
MIEN_INLINE int has_lookup(void) { return 0; }
#endif

enum { LOOKUP_LANES = 16, WINDOW_WIDTH = 32, MAX_WINDOW_ROWS = 6 };

/* Returns the most pixels along one axis that LOOKUP_LANES samples, `step` apart, can span. */
MIEN_INLINE int32_t measure_window(int32_t step)
{
    return ((llabs((int64_t)step) * (LOOKUP_LANES - 1) + 0xffff) >> 16) + 1;
}

/* Returns whether the lines are long, dense and flat enough. */
MIEN_INLINE int can_look_up(line_set lines)
{
    return has_lookup() && lines.length >= LOOKUP_LANES && measure_window(lines.dx) <= WINDOW_WIDTH &&
           measure_window(lines.dy) <= MAX_WINDOW_ROWS;
}

#ifdef MIEN_LOOKUP
/* Returns a byte of ones for each of the LOOKUP_LANES `limits` that `value` exceeds. */
MIEN_LOOKUP MIEN_INLINE u8x16 compare_lanes(int16_t value, const int16_t *limits)
{
    const i16x8 low = value > *(const i16x8 *)limits, high = value > *(const i16x8 *)(limits + 8);
#ifdef __aarch64__
    return vuzp1q_u8((u8x16)low, (u8x16)high);
#else
    return (u8x16)_mm_packs_epi16((__m128i)low, (__m128i)high);
#endif
}

/* Returns the pixels at `indices` (row x WINDOW_WIDTH + column) of the window that starts at `corner`. */
MIEN_LOOKUP MIEN_INLINE u8x16 look_up_pixels(const uint8_t *corner, ptrdiff_t stride, int32_t row_count, u8x16 indices)
{
#ifdef __aarch64__
    uint8x16_t pixels = vqtbl2q_u8(vld1q_u8_x2(corner), indices);
    for (int32_t row = 1; row < row_count; row++)
        pixels = vqtbx2q_u8(pixels, vld1q_u8_x2(corner += stride), indices -= WINDOW_WIDTH);
    return pixels;
#else
    /* Each half of a register looks up its own 16 columns. The saturating sum sets the high bit, which gives zero, in
     * every index that is outside them. */
    __m256i halves = _mm256_set_m128i((__m128i)(indices - 16), (__m128i)indices), pixels = {0};
    for (int32_t row = 0; row < row_count; row++, corner += stride) {
        const __m256i columns = _mm256_adds_epu8(halves, _mm256_set1_epi8(0x70));
        pixels |= _mm256_shuffle_epi8(_mm256_loadu_si256((const __m256i *)corner), columns);
        halves = _mm256_sub_epi8(halves, _mm256_set1_epi8(WINDOW_WIDTH));
    }
    return (u8x16)(_mm256_castsi256_si128(pixels) | _mm256_extracti128_si256(pixels, 1));
#endif
}

/* `pixels` is the address of the grey pixel (0, 0). Windows reach up to one pixel before the lines, one row after them,
 * and WINDOW_WIDTH columns after them. `row_count` is that of a window. */
MIEN_LOOKUP MIEN_INLINE void look_up_windows(const uint8_t *pixels, ptrdiff_t stride, line_set lines, int32_t row_count,
                                             uint8_t *restrict grey)
{
    /* Lane k has the index `first_indices[k]`, plus a column or a row if the first sample's fraction exceeds its limit.
     * Fractions are offset by half their range, since x86 compares only signed values. */
    const int32_t left = min_i32(0, (LOOKUP_LANES - 1) * lines.dx >> 16);
    const int32_t top = min_i32(0, (LOOKUP_LANES - 1) * lines.dy >> 16);
    u8x16 first_indices;
    int16_t limits[2][LOOKUP_LANES];
    for (int32_t k = 0; k < LOOKUP_LANES; k++) {
        first_indices[k] = ((k * lines.dy >> 16) - top) * WINDOW_WIDTH + (k * lines.dx >> 16) - left;
        limits[0][k] = 0x7fff - (k * lines.dx & 0xffff), limits[1][k] = 0x7fff - (k * lines.dy & 0xffff);
    }
    pixels += top * stride + left;

    /* A line's last block overlaps the one before it. */
    for (int32_t end = LOOKUP_LANES; end < lines.length + LOOKUP_LANES; end += LOOKUP_LANES) {
        const int32_t first = min_i32(end, lines.length) - LOOKUP_LANES;
        for (ptrdiff_t line = 0; line < lines.count; line++) {
            const int32_t x = lines.starts[2 * line] + first * lines.dx;
            const int32_t y = lines.starts[2 * line + 1] + first * lines.dy;
            const u8x16 indices = first_indices - compare_lanes(x ^ 0x8000, limits[0]) +
                                  (compare_lanes(y ^ 0x8000, limits[1]) & WINDOW_WIDTH);
            *(u8x16 *)(grey + line * lines.length + first) =
                look_up_pixels(pixels + (y >> 16) * stride + (x >> 16), stride, row_count, indices);
        }
    }
}

MIEN_LOOKUP static inline void look_up_lines(const uint8_t *pixels, ptrdiff_t stride, line_set lines, uint8_t *grey)
{
    switch (measure_window(lines.dy)) { /* constants unroll the usual cases */
    case 2: look_up_windows(pixels, stride, lines, 2, grey); break;
    case 3: look_up_windows(pixels, stride, lines, 3, grey); break;
    case 4: look_up_windows(pixels, stride, lines, 4, grey); break;
    default: look_up_windows(pixels, stride, lines, measure_window(lines.dy), grey);
    }
}
#endif
