#include "simd.h"

#include "cascade.h"

enum { PITCH = MIEN_TILE_PITCH, ODD = MIEN_TILE_PITCH / 2 };

/* What lies past a tile's width reaches only lanes that are rejected from the start. */
MIEN_INLINE int32_t round_up_to_vectors(int32_t count) { return round_up(count, 16); }

/* The difference, clamped to a byte's range. Vector C has no operator for it. */
MIEN_INLINE i8x16 subtract_saturating(i8x16 first, i8x16 second)
{
#if defined(__ARM_NEON)
    return (i8x16)vqsubq_s8((int8x16_t)first, (int8x16_t)second);
#elif defined(__SSE2__)
    return (i8x16)_mm_subs_epi8((__m128i)first, (__m128i)second);
#else
    for (int32_t k = 0; k < 16; k++) first[k] = clamp_i32(first[k] - second[k], -128, 127);
    return first;
#endif
}

/* What ferns of plain pixels read: seven bits, in which shadows keep every level and highlights are compressed. */
MIEN_INLINE int8_t compress_grey(uint8_t grey)
{
    uint8_t highlight = (3 * grey >> 3) + 32;
    return grey < highlight ? grey : highlight;
}

MIEN_INLINE uint8_t absolute_difference(uint8_t a, uint8_t b) { return max_u8(a, b) - min_u8(a, b); }
MIEN_INLINE int8_t centre_byte(uint16_t value) { return (value < 255 ? value : 255) - 128; }

/* One row of blocks, from four rows of pixels. */
MIEN_INLINE void fill_channels(const uint8_t *restrict grey, int32_t count, int8_t *restrict planes)
{
    /* Down each column first, since neighbouring blocks share theirs. */
    uint16_t across[PITCH], down[PITCH], middle[PITCH];
    uint8_t darkest[PITCH];
    for (int32_t x = 0; x < 2 * count + 16; x++) {
        const uint8_t *at = grey + x, a = at[0], b = at[PITCH], c = at[2 * PITCH], d = at[3 * PITCH];
        across[x] = absolute_difference(a, at[1]) + absolute_difference(b, at[PITCH + 1]) +
                    absolute_difference(c, at[2 * PITCH + 1]) + absolute_difference(d, at[3 * PITCH + 1]);
        down[x] = absolute_difference(a, b) + absolute_difference(b, c) + absolute_difference(c, d);
        middle[x] = b + c;
        darkest[x] = min_u8(min_u8(a, b), min_u8(c, d));
    }
    for (int32_t i = 0, x = 0; i < count; i++, x += 2) {
        planes[i] = centre_byte((uint16_t)(middle[x + 1] + middle[x + 2]) >> 2);
        planes[ODD + i] = centre_byte(min_u8(min_u8(darkest[x], darkest[x + 1]), min_u8(darkest[x + 2], darkest[x + 3])));
        planes[PITCH + i] = centre_byte((uint16_t)(across[x] + across[x + 1] + across[x + 2]) >> 2);
        planes[PITCH + ODD + i] = centre_byte((uint16_t)(down[x] + down[x + 1] + down[x + 2] + down[x + 3]) >> 2);
    }
}

/* The thresholds of a row of windows. Contrast is taken off the border, where a bright sky would dominate a dark face. */
MIEN_INLINE void scale_thresholds(const mien_cascade *cascade, const int8_t *windows, int32_t columns,
                                  int8_t thresholds[restrict][MIEN_TILE_COLUMNS])
{
    const int32_t left = cascade->width / 12, across = cascade->width / 2 - 1 - 2 * left;
    const int32_t top = cascade->height / 12, down = cascade->height / 2 - 1 - 2 * top;
    const int32_t length = round_up_to_vectors(columns + across);
    const uint16_t per_row = 65535 / down, per_column = 65535 / across;
    uint16_t sums[ODD], contrasts[MIEN_TILE_COLUMNS];

    memset(sums, 0, length * sizeof *sums);
    for (int32_t y = top; y < top + down; y++) {
        const int8_t *edges = windows + (2 * y + 1) * PITCH + left;
        for (int32_t i = 0; i < length; i++) sums[i] += edges[i] + edges[ODD + i] + 256;
    }
    for (int32_t i = 0; i < length; i++) sums[i] = (uint32_t)sums[i] * per_row >> 16;
    memcpy(contrasts, sums, columns * sizeof *sums);
    for (int32_t x = 1; x < across; x++)
        for (int32_t i = 0; i < columns; i++) contrasts[i] += sums[x + i];
    for (int32_t i = 0; i < columns; i++) contrasts[i] = ((uint32_t)contrasts[i] * per_column >> 16) + 1;
    for (int32_t level = 0; level < MIEN_THRESHOLD_LEVELS; level++)
        for (int32_t i = 0; i < columns; i++) {
            const uint16_t threshold = (uint16_t)(contrasts[i] * level * (level + 3)) >> 6;
            thresholds[level][i] = threshold < 126 ? threshold : 126;
        }
}

/* A value for each of 16 windows. Two halves, because NEON has no wider vector and shifts separate them cheaply. */
typedef struct {
    i16x8 even, odd;
} window_sums;

/* `thresholds` are these windows' own, or NULL for ferns of plain pixels. */
MIEN_INLINE window_sums add_ferns(window_sums sums, const mien_fern *fern, int32_t count, const int8_t *windows,
                                  const int8_t *thresholds)
{
    for (; count > 0; count--, fern++) {
        i8x16 cell = {0};
        for (int32_t test = 0; test < 4; test++) {
            i8x16 first = *(const i8x16 *)(windows + fern->first[test]);
            i8x16 second = *(const i8x16 *)(windows + fern->second[test]);
            i8x16 threshold = (i8x16){0} + (int8_t)fern->thresholds[test];
            if (thresholds) threshold = *(const i8x16 *)(thresholds + fern->thresholds[test]);
            cell = cell + cell - (subtract_saturating(first, second) > threshold);
        }
        u16x8 votes = (u16x8)__builtin_shuffle(*(const i8x16 *)fern->votes, cell);
        sums.even += (i16x8)(votes << 8) >> 8;
        sums.odd += (i16x8)votes >> 8;
    }
    return sums;
}

MIEN_INLINE int has_set_bit(const void *vector, size_t size)
{
    uint64_t words[4], bits = 0;
    memcpy(words, vector, size);
    for (size_t i = 0; i < size / 8; i++) bits |= words[i];
    return bits != 0;
}

/* Run the 16 windows that start at `first` until all are rejected. Its `margin` is the least that a stage accepts. */
MIEN_INLINE mien_hit *run_ferns(const mien_cascade *cascade, const int8_t *planes, const int8_t *thresholds, mien_hit first,
                                int32_t lanes, mien_hit *hits)
{
    const int8_t *windows = planes + 2 * first.row * PITCH + first.column;
    const i16x8 even_lanes = {0, 2, 4, 6, 8, 10, 12, 14};
    const mien_fern *ferns = cascade->ferns;
    window_sums alive = {even_lanes < (int16_t)lanes, even_lanes + 1 < (int16_t)lanes};
    window_sums shared = {{0}, {0}}, total = shared;
    int16_t threshold = 0;

    for (const mien_stage *stage = cascade->stages; stage < cascade->stages + cascade->stage_count; stage++) {
        shared = add_ferns(shared, ferns, stage->shared, windows, thresholds);
        total = add_ferns(shared, ferns + stage->shared, stage->own, windows, thresholds);
        ferns += stage->shared + stage->own;
        threshold = stage->threshold;
        const int16_t min_total = min_i32(threshold + first.margin, INT16_MAX);
        alive.even &= total.even >= min_total;
        alive.odd &= total.odd >= min_total;
        i16x8 either = alive.even | alive.odd;
        if (!has_set_bit(&either, sizeof either)) return hits;
    }
    for (int32_t i = 0; i < 8; i++) {
        if (alive.even[i]) *hits++ = (mien_hit){first.column + 2 * i, first.row, total.even[i] - threshold};
        if (alive.odd[i]) *hits++ = (mien_hit){first.column + 2 * i + 1, first.row, total.odd[i] - threshold};
    }
    return hits;
}

MIEN_KERNEL int32_t mien_scan_channels(const mien_cascade *cascade, const uint8_t *restrict grey, int32_t columns,
                                       int32_t rows, int32_t min_margin, int8_t *restrict planes, mien_hit *hits)
{
    for (int32_t y = 0; y < rows + cascade->height / 2 - 2; y++)
        fill_channels(grey + 2 * y * PITCH, round_up_to_vectors(columns + cascade->width / 2 - 2),
                      planes + 2 * y * PITCH);

    int8_t thresholds[MIEN_THRESHOLD_LEVELS][MIEN_TILE_COLUMNS];
    mien_hit *end = hits;
    for (int32_t row = 0; row < rows; row++) {
        scale_thresholds(cascade, planes + 2 * row * PITCH, round_up_to_vectors(columns), thresholds);
        for (int32_t column = 0; column < columns; column += 16)
            end = run_ferns(cascade, planes, &thresholds[0][column], (mien_hit){column, row, min_margin},
                            columns - column, end);
    }
    return end - hits;
}

MIEN_KERNEL int32_t mien_scan_pixels(const mien_cascade *cascade, const uint8_t *restrict grey, int32_t columns,
                                     int32_t rows, int32_t min_margin, int8_t *restrict planes, mien_hit *hits)
{
    const int32_t pairs = round_up_to_vectors(columns + (cascade->width - 1) / 2);
    for (int32_t y = 0; y < 2 * (rows - 1) + cascade->height; y++)
        for (int32_t i = 0; i < pairs; i++) {
            planes[y * PITCH + i] = compress_grey(grey[y * PITCH + 2 * i]);
            planes[y * PITCH + ODD + i] = compress_grey(grey[y * PITCH + 2 * i + 1]);
        }

    mien_hit *end = hits;
    for (int32_t row = 0; row < rows; row++)
        for (int32_t column = 0; column < columns; column += 16)
            end = run_ferns(cascade, planes, NULL, (mien_hit){column, row, min_margin}, columns - column, end);
    return end - hits;
}

/* Haar windows go 8 at a time. Signs are taken by shifts: NEON would compare so wide a vector lane by lane. */
MIEN_VECTOR(wrapping_x8, uint32_t, 8);

MIEN_INLINE i32x8 sum_rectangle(const uint32_t *integral, mien_corners corners)
{
    return (i32x8)(*(const wrapping_x8 *)(integral + corners.bottom_right) -
                   *(const wrapping_x8 *)(integral + corners.bottom_left) -
                   *(const wrapping_x8 *)(integral + corners.top_right) +
                   *(const wrapping_x8 *)(integral + corners.top_left));
}

MIEN_INLINE i32x8 compute_haar_vote(const mien_cascade *cascade, int32_t depth, int32_t learner, const uint32_t *sums,
                                    f32x8 contrast)
{
    i32x8 votes[1 << MIEN_MAX_DEPTH];
    for (int32_t cell = 0; cell < 1 << depth; cell++)
        votes[cell] = (i32x8){0} + cascade->haar_votes[(learner << depth) + cell];

    /* Each test result keeps one half of the votes that are left. */
    const mien_haar_test *test = cascade->haar_tests + learner * depth;
    for (int32_t half = 1 << (depth - 1); half > 0; half /= 2, test++) {
        i32x8 value = sum_rectangle(sums, test->rectangles[0]) * test->weights[0] +
                      sum_rectangle(sums, test->rectangles[1]) * test->weights[1];
        if (test->weights[2]) value += sum_rectangle(sums, test->rectangles[2]) * test->weights[2];
        i32x8 below = (i32x8)(__builtin_convertvector(value, f32x8) - test->threshold * contrast) >> 31;
        for (int32_t cell = 0; cell < half; cell++)
            votes[cell] = (votes[cell] & below) | (votes[half + cell] & ~below);
    }
    return votes[0];
}

MIEN_INLINE mien_hit *run_haar(const mien_cascade *cascade, int32_t depth, const uint32_t *sums,
                               const uint32_t *squares, mien_hit first, int32_t lanes, mien_hit *hits)
{
    sums += 2 * first.row * PITCH + first.column;
    squares += 2 * first.row * PITCH + first.column;
    f32x8 sum = __builtin_convertvector(sum_rectangle(sums, cascade->inner), f32x8);
    f32x8 square = __builtin_convertvector(sum_rectangle(squares, cascade->inner), f32x8);
    f32x8 contrast = square * (float)cascade->inner_area - sum * sum;
    for (int32_t i = 0; i < 8; i++) contrast[i] = __builtin_sqrtf(contrast[i] > 0 ? contrast[i] : 0);

    i32x8 alive = ((i32x8){0, 1, 2, 3, 4, 5, 6, 7} - lanes) >> 31 & (i32x8)(cascade->min_contrast - contrast) >> 31;
    i32x8 shared = {0}, margin = {0};
    int32_t learner = 0;
    for (const mien_stage *stage = cascade->stages; stage < cascade->stages + cascade->stage_count; stage++) {
        for (int32_t i = 0; i < stage->shared; i++)
            shared += compute_haar_vote(cascade, depth, learner++, sums, contrast);
        margin = shared - stage->threshold;
        for (int32_t i = 0; i < stage->own; i++)
            margin += compute_haar_vote(cascade, depth, learner++, sums, contrast);
        alive &= ~((margin - first.margin) >> 31);
        if (!has_set_bit(&alive, sizeof alive)) return hits;
    }
    for (int32_t i = 0; i < 8; i++)
        if (alive[i]) *hits++ = (mien_hit){first.column + i, first.row, margin[i]};
    return hits;
}

MIEN_KERNEL int32_t mien_scan_haar(const mien_cascade *cascade, const uint8_t *restrict grey, int32_t columns,
                                   int32_t rows, int32_t min_margin, uint32_t *restrict sums,
                                   uint32_t *restrict squares, mien_hit *hits)
{
    /* The integrals may wrap around: a rectangle's four corners still give its exact sum. */
    const int32_t pairs = columns + cascade->width / 2;
    memset(sums, 0, PITCH * sizeof *sums);
    memset(squares, 0, PITCH * sizeof *squares);
    for (int32_t y = 0; y < 2 * (rows - 1) + cascade->height; y++) {
        uint32_t sum = 0, square = 0;
        for (int32_t i = 0; i < pairs; i++)
            for (int32_t odd = 0; odd < 2; odd++) {
                const int32_t above = y * PITCH + odd * ODD + i, pixel = grey[y * PITCH + 2 * i + odd];
                sums[above + PITCH] = sums[above] + sum;
                squares[above + PITCH] = squares[above] + square;
                sum += pixel;
                square += pixel * pixel;
            }
    }

    mien_hit *end = hits;
    for (int32_t row = 0; row < rows; row++)
        for (int32_t column = 0; column < columns; column += 8) {
            const mien_hit first = {column, row, min_margin};
            /* Stumps are the usual case; a constant depth keeps their votes in registers. */
            end = cascade->depth == 1 ? run_haar(cascade, 1, sums, squares, first, columns - column, end)
                                      : run_haar(cascade, cascade->depth, sums, squares, first, columns - column, end);
        }
    return end - hits;
}
