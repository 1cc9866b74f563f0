/* Reading scattered pixels as grey. NEON cannot gather, so one loop only moves pixels, and the next, which
 * vectorises, does the arithmetic. */
#pragma once
#include "image.h"
#include "simd.h"

enum { GREY_BATCH = MIEN_MAX_LINE_LENGTH, CONVERSION_BLOCK = 32 };
enum { LUMA_BLUE = 3735, LUMA_GREEN = 19235, LUMA_RED = 9798 }; /* OpenCV's, out of 2^15 */

/* Copies the first `bytes` of each pixel into slots of `slot_size`. */
MIEN_INLINE void gather(const uint8_t *pixels, const int32_t *offsets, ptrdiff_t count, size_t bytes, size_t slot_size,
                        uint8_t *restrict slots)
{
    for (; count >= 4; count -= 4, offsets += 4, slots += 4 * slot_size) {
        MIEN_SCALAR(offsets);
        for (int32_t i = 0; i < 4; i++) memcpy(slots + i * slot_size, pixels + offsets[i], bytes);
    }
    for (int32_t i = 0; i < count; i++) memcpy(slots + i * slot_size, pixels + offsets[i], bytes);
}

/* The weights' high and low bytes are applied apart, so that the sums fit 16-bit lanes. */
MIEN_INLINE void to_grey(const uint8_t *slots, ptrdiff_t slot_size, ptrdiff_t count, int32_t red_first,
                         uint8_t *restrict grey)
{
    const int32_t first = red_first ? LUMA_RED : LUMA_BLUE, third = LUMA_RED + LUMA_BLUE - first;
    for (ptrdiff_t i = 0; i < count; i++) {
        const uint8_t a = slots[slot_size * i], b = slots[slot_size * i + 1], c = slots[slot_size * i + 2];
        const uint16_t high = a * (uint8_t)(first >> 8) + b * (LUMA_GREEN >> 8) + c * (uint8_t)(third >> 8);
        const uint16_t low = a * (uint8_t)first + b * (LUMA_GREEN & 255) + c * (uint8_t)third;
        grey[i] = (uint16_t)(high + (low >> 8) + 64) >> 7;
    }
}

/* Returns whether the pixel at `offset` can be read as a word, which the last one in memory cannot. */
MIEN_INLINE int is_word_readable(const mien_image *image, int32_t offset)
{
    return offset < max_i32(0, (image->height - 1) * image->row_stride) + (image->width - 1) * image->channels;
}

#ifdef MIEN_AVX2
/* Returns the grey values of eight pixels that are one word each. x86 has no deinterleaving load, but multiplies and
 * adds pairs of 16-bit lanes. */
MIEN_AVX2 MIEN_INLINE __m256i convert_eight_colours(__m256i colours, int32_t red_first)
{
    const int32_t outer_weights = red_first ? LUMA_RED | LUMA_BLUE << 16 : LUMA_BLUE | LUMA_RED << 16;
    const __m256i outer = _mm256_madd_epi16(colours & _mm256_set1_epi16(255), _mm256_set1_epi32(outer_weights));
    const __m256i green = _mm256_madd_epi16(_mm256_srli_epi16(colours, 8), _mm256_set1_epi32(LUMA_GREEN));
    return _mm256_avg_epu16(_mm256_srli_epi32(_mm256_add_epi32(outer, green), 14), _mm256_setzero_si256());
}

/* Broadcasts and blends are faster than insertions, and than the gather instruction of many processors. */
MIEN_AVX2 MIEN_INLINE __m256i read_eight_colours(const uint8_t *pixels, const int32_t *offsets, int32_t red_first)
{
    __m256i words[8];
    for (int32_t i = 0; i < 8; i++) words[i] = _mm256_broadcastd_epi32(_mm_loadu_si32(pixels + offsets[i]));
    for (int32_t i = 0; i < 8; i += 2) words[i] = _mm256_blend_epi32(words[i], words[i + 1], 0xaa);
    for (int32_t i = 0; i < 8; i += 4) words[i] = _mm256_blend_epi32(words[i], words[i + 2], 0xcc);
    return convert_eight_colours(_mm256_blend_epi32(words[0], words[4], 0xf0), red_first);
}

/* Converts `count` consecutive pixels, a multiple of CONVERSION_BLOCK, and reads up to four bytes after them. */
MIEN_AVX2 static inline void convert_row(const mien_image *image, const uint8_t *pixels, ptrdiff_t count,
                                         uint8_t *restrict grey)
{
    const ptrdiff_t channels = image->channels;
    const int32_t red_first = image->red_first;
    const i32x8 to_words = (i32x8){0, 1, 2, 3, 0, 1, 2, 3} * (0x01010101 * image->channels) + 0x03020100;
    for (ptrdiff_t x = 0; x < count; x += CONVERSION_BLOCK) {
        __m256i values[4];
        for (ptrdiff_t i = 0; i < 4; i++) {
            const uint8_t *low = pixels + (x + 4 * i) * channels;
            const __m256i bytes = _mm256_loadu2_m128i((const __m128i *)(low + 16 * channels), (const __m128i *)low);
            values[i] = convert_eight_colours(_mm256_shuffle_epi8(bytes, (__m256i)to_words), red_first);
        }
        _mm256_storeu_si256((__m256i *)(grey + x), _mm256_packus_epi16(_mm256_packs_epi32(values[0], values[1]),
                                                                       _mm256_packs_epi32(values[2], values[3])));
    }
}

/* `count` is 16 or more. The last block overlaps the one before it. */
MIEN_AVX2 static inline void read_colours_avx2(const uint8_t *pixels, const int32_t *offsets, ptrdiff_t count,
                                               int32_t red_first, uint8_t *restrict grey)
{
    for (ptrdiff_t end = 16; end < count + 16; end += 16) {
        const ptrdiff_t start = (end < count ? end : count) - 16;
        const int32_t *block = offsets + start;
        MIEN_SCALAR(block);
        const __m256i values = _mm256_packs_epi32(read_eight_colours(pixels, block, red_first),
                                                  read_eight_colours(pixels, block + 8, red_first));
        const i32x8 quads = (i32x8)_mm256_packus_epi16(values, values); /* packing stays within each half */
        *(u8x16 *)(grey + start) = (u8x16)__builtin_shufflevector(quads, quads, 0, 4, 1, 5);
    }
}
#else
MIEN_INLINE void convert_row(const mien_image *image, const uint8_t *pixels, ptrdiff_t count, uint8_t *restrict grey)
{
    if (image->channels == 3) to_grey(pixels, 3, count, image->red_first, grey);
    else to_grey(pixels, 4, count, image->red_first, grey);
}
#endif

/* Up to GREY_BATCH pixels, at these offsets from the offset `start`. None lies past `start + highest`. */
MIEN_INLINE void read_grey(const mien_image *image, int32_t start, const int32_t *offsets, ptrdiff_t count,
                           int32_t highest, uint8_t *restrict grey)
{
    const uint8_t *pixels = (const uint8_t *)image->pixels + start;
    if (image->channels == 1) {
        gather(pixels, offsets, count, 1, 1, grey);
        return;
    }
    const int reads_words = is_word_readable(image, start + highest);
#ifdef MIEN_AVX2
    if (has_avx2() && reads_words && count >= 16) {
        read_colours_avx2(pixels, offsets, count, image->red_first, grey);
        return;
    }
#endif
    uint8_t slots[4 * GREY_BATCH];
    if (reads_words) gather(pixels, offsets, count, 4, 4, slots);
    else gather(pixels, offsets, count, 3, 4, slots);
    to_grey(slots, 4, count, image->red_first, grey);
}

/* Prefetches the pixels at these offsets from `start`, which need not lie in the image and are `step` apart (16.16
 * fixed point). Each row of a frame is on other pages, so the hardware prefetcher misses them. */
MIEN_INLINE void prefetch_pixels(const mien_image *image, intptr_t start, const int32_t *offsets, ptrdiff_t count,
                                 uint32_t step)
{
    const uint32_t step_bytes = (step >> 14) * image->channels / 4;
    const ptrdiff_t samples_per_line = step_bytes < 2 ? 32 : step_bytes < 5 ? 16 : 8;
    for (ptrdiff_t i = 0; i < count; i += samples_per_line)
        __builtin_prefetch((const void *)((uintptr_t)image->pixels + start + offsets[i]));
}

/* Writes row_count x column_count grey values: of the points (u + column du, v + row dv) under the transform `t`. */
MIEN_INLINE void sample_grid(const mien_image *image, mien_similarity_transform t, float u, float v, float du, float dv,
                             int32_t column_count, int32_t row_count, uint8_t *grey)
{
    int32_t starts[row_count][2];
    for (int32_t row = 0; row < row_count; row++) {
        starts[row][0] = to_fixed(t.x + t.a * u - t.b * (v + row * dv) + 0.5f);
        starts[row][1] = to_fixed(t.y + t.b * u + t.a * (v + row * dv) + 0.5f);
    }
    mien_sample_lines(image, starts[0], row_count, to_fixed(t.a * du), to_fixed(t.b * du), column_count, grey);
}
