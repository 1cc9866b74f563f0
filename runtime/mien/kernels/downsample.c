#include "simd.h"

#include "cascade.h"
#include "grey.h"
#include "lookup.h"

enum { ROWS_AHEAD = 4 };
_Static_assert(2 * MIEN_TILE_PITCH <= GREY_BATCH, "a row's samples are read at once");

/* Unsigned, so that a position far outside the image wraps around and is clamped. */
MIEN_INLINE int32_t get_pixel_index(uint32_t start, uint32_t step, uint32_t sample, int32_t size)
{
    return clamp_i32((int32_t)(start + sample * step) >> 16, 0, size - 1);
}

/* Every row has the same columns, so they are located once. */
typedef struct {
    int32_t width, step, highest_offset, is_dense;
    int32_t columns[GREY_BATCH], offsets[GREY_BATCH];
    uint8_t indices[GREY_BATCH]; /* if dense: each column, relative to the first in its block of LOOKUP_LANES */
} row_plan;

MIEN_INLINE void plan_rows(const mien_image *image, int32_t x, int32_t step, int32_t width, row_plan *restrict plan)
{
    const ptrdiff_t count = round_up(2 * width, LOOKUP_LANES);
    plan->width = width, plan->step = step, plan->highest_offset = (image->width - 1) * image->channels;
    plan->is_dense = has_lookup() && width > 0 && step > 0 && measure_window(step) <= WINDOW_WIDTH &&
                     x + (int64_t)step * count <= INT32_MAX;
    for (ptrdiff_t i = 0; i < count; i++) {
        plan->columns[i] = get_pixel_index(x, step, i, image->width);
        plan->offsets[i] = plan->columns[i] * image->channels;
    }
    for (ptrdiff_t first = 0; first < count * plan->is_dense; first += LOOKUP_LANES)
        MIEN_EACH_LANE(k, LOOKUP_LANES) plan->indices[first + k] = plan->columns[first + k] - plan->columns[first];
}

MIEN_INLINE uint8_t average_samples(const uint8_t *upper, const uint8_t *lower, ptrdiff_t left, ptrdiff_t right)
{
    return (upper[left] + upper[right] + lower[left] + lower[right] + 2) >> 2;
}

#ifdef MIEN_AVX2
/* For 8 pixels or more. The two rows share the loads of their offsets. The last block overlaps the one before it. */
MIEN_AVX2 static inline void gather_colour_row_avx2(const mien_image *image, const row_plan *plan,
                                                    const int32_t *starts, const int32_t *later_starts,
                                                    uint8_t *restrict grey)
{
    const ptrdiff_t width = plan->width;
    const uint8_t *pixels = image->pixels, *upper = pixels + starts[0], *lower = pixels + starts[1];
    const uint8_t *later_upper = pixels + later_starts[0], *later_lower = pixels + later_starts[1];
    for (ptrdiff_t end = 8; end < width + 8; end += 8) {
        const ptrdiff_t start = (end < width ? end : width) - 8;
        const int32_t *block = plan->offsets + 2 * start;
        MIEN_SCALAR(block);
        __m256i columns[2];
        for (int32_t half = 0; half < 2; half++, block += 8) {
            __builtin_prefetch(later_upper + *block), __builtin_prefetch(later_lower + *block);
            columns[half] = _mm256_add_epi32(read_eight_colours(upper, block, image->red_first),
                                             read_eight_colours(lower, block, image->red_first));
        }
        const i32x8 sums = (i32x8)_mm256_madd_epi16(_mm256_packs_epi32(columns[0], columns[1]), _mm256_set1_epi16(1));
        const __m128i means = _mm_packs_epi32((__m128i)__builtin_shufflevector(sums, sums, 0, 1, 4, 5),
                                              (__m128i)__builtin_shufflevector(sums, sums, 2, 3, 6, 7));
        const __m128i rounded = (__m128i)(((u16x8)means + 2) >> 2);
        _mm_storel_epi64((__m128i *)(grey + start), _mm_packus_epi16(rounded, rounded));
    }
}
#endif

#ifdef MIEN_LOOKUP
/* For samples so dense that each block of them lies in one lookup window. It reads up to WINDOW_WIDTH + 1 pixels past
 * the last sample. */
MIEN_LOOKUP static void look_up_row(const mien_image *image, const row_plan *plan, const int32_t *starts,
                                    const int32_t *later_starts, uint8_t *restrict grey)
{
    const ptrdiff_t width = plan->width, block_count = round_up(2 * width, LOOKUP_LANES) / LOOKUP_LANES;
    const ptrdiff_t span = round_up(plan->columns[2 * width - 1] - plan->columns[0] + 1, CONVERSION_BLOCK);
    const uint8_t *first = (const uint8_t *)image->pixels + plan->offsets[0], *rows[2];
    uint8_t converted[2][span + WINDOW_WIDTH];
    for (int32_t half = 0; half < 2; half++) {
        prefetch(first + later_starts[half], span * image->channels);
        rows[half] = image->channels == 1 ? first + starts[half] : converted[half];
        if (image->channels > 1) convert_row(image, first + starts[half], span, converted[half]);
    }
    u16x8 means[block_count];
    for (ptrdiff_t block = 0; block < block_count; block++) {
        const ptrdiff_t column = plan->columns[block * LOOKUP_LANES] - plan->columns[0];
        const u8x16 indices = ((const u8x16 *)plan->indices)[block];
        const u16x8 upper = (u16x8)look_up_pixels(rows[0] + column, 0, 1, indices);
        const u16x8 lower = (u16x8)look_up_pixels(rows[1] + column, 0, 1, indices);
        means[block] = ((upper & 255) + (upper >> 8) + (lower & 255) + (lower >> 8) + 2) >> 2;
    }
    for (ptrdiff_t i = 0; i < width; i++) grey[i] = ((const uint16_t *)means)[i];
}
#endif

MIEN_INLINE void gather_row(const mien_image *image, const row_plan *plan, const int32_t *starts,
                            const int32_t *later_starts, uint8_t *restrict grey)
{
    const ptrdiff_t width = plan->width;
    const int32_t *offsets = plan->offsets;
#ifdef MIEN_AVX2
    if (has_avx2() && image->channels > 1 && width >= 8 &&
        is_word_readable(image, max_i32(starts[0], starts[1]) + plan->highest_offset)) {
        gather_colour_row_avx2(image, plan, starts, later_starts, grey);
        return;
    }
#endif
    for (int32_t half = 0; half < 2; half++) prefetch_pixels(image, later_starts[half], offsets, 2 * width, plan->step);
    if (image->channels == 1) {
        const uint8_t *upper = (const uint8_t *)image->pixels + starts[0], *lower = upper + (starts[1] - starts[0]);
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < width; i++)
            grey[i] = average_samples(upper, lower, offsets[2 * i], offsets[2 * i + 1]);
    } else {
        uint8_t lines[2][GREY_BATCH];
        for (int32_t half = 0; half < 2; half++)
            read_grey(image, starts[half], offsets, 2 * width, plan->highest_offset, lines[half]);
        for (ptrdiff_t i = 0; i < width; i++) grey[i] = average_samples(lines[0], lines[1], 2 * i, 2 * i + 1);
    }
}

/* The samples are those of `mien_sample_lines`. */
MIEN_KERNEL void mien_downsample_image(const mien_image *image, int32_t x, int32_t y, int32_t step, int32_t width,
                                       int32_t height, int32_t pitch, uint8_t *restrict grey)
{
    const mien_image source = *image;
    row_plan plan;
    plan_rows(&source, x, step, width, &plan);

    for (int32_t row = 0; row < height; row++, grey += pitch) {
        int32_t starts[2], later_starts[2]; /* of the two rows of samples, and of those to prefetch */
        for (int32_t half = 0, line = 2 * row; half < 2; half++, line++) {
            starts[half] = get_pixel_index(y, step, line, source.height) * source.row_stride;
            later_starts[half] = get_pixel_index(y, step, line + ROWS_AHEAD, source.height) * source.row_stride;
        }
#ifdef MIEN_LOOKUP
        const int32_t reach = plan.highest_offset + (WINDOW_WIDTH + 1) * source.channels;
        if (plan.is_dense && is_word_readable(&source, max_i32(starts[0], starts[1]) + reach)) {
            look_up_row(&source, &plan, starts, later_starts, grey);
            continue;
        }
#endif
        gather_row(&source, &plan, starts, later_starts, grey);
    }
}

void mien_mask_boxes(uint8_t *grey, int32_t width, int32_t height, double x, double y, double zoom,
                     const mien_box *boxes, int32_t box_count)
{
    for (const mien_box *box = boxes; box < boxes + box_count; box++) {
        const int32_t left = clamp_f32((box->x - x) / zoom, 0, width), top = clamp_f32((box->y - y) / zoom, 0, height);
        const int32_t right = clamp_f32((box->x + box->width - x) / zoom, left, width);
        const int32_t bottom = clamp_f32((box->y + box->height - y) / zoom, top, height);
        for (int32_t row = top; row < bottom; row++) memset(grey + row * MIEN_TILE_PITCH + left, 128, right - left);
    }
}
