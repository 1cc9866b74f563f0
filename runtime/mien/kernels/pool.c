#include "simd.h"

#include <math.h>

#include "pool.h"

enum { BATCH = 64, LEFT_EYE = 36, RIGHT_EYE = 42, EYE_POINTS = 6, EXACT_SIDE = 16 };

MIEN_VECTOR(point, float, 2);

MIEN_INLINE float compute_eye_distance(const point *shape)
{
    point between = {0};
    for (int32_t i = 0; i < EYE_POINTS; i++) between += shape[RIGHT_EYE + i] - shape[LEFT_EYE + i];
    return sqrtf(between[0] * between[0] + between[1] * between[1]) / EYE_POINTS;
}

/* Each template first gathers a batch of its points, and then does its arithmetic in vectors. */
MIEN_KERNEL void mien_compute_geometry(const mien_pool *pool, const float *shape, float *values)
{
    const point *points = (const point *)shape;
    const float per_eye_distance = 1 / (compute_eye_distance(points) + 1e-6f);
    float u[2 * BATCH], v[2 * BATCH];

    for (int32_t first = 0; first < pool->distance_count; first += BATCH) {
        const ptrdiff_t count = min_i32(BATCH, pool->distance_count - first);
        const uint8_t *ends = pool->distances + 2 * first;
        for (ptrdiff_t i = 0; i < count; i++) ((point *)u)[i] = points[ends[2 * i]] - points[ends[2 * i + 1]];
        for (ptrdiff_t i = 0; i < count; i++)
            values[first + i] = sqrtf(u[2 * i] * u[2 * i] + u[2 * i + 1] * u[2 * i + 1]) * per_eye_distance;
    }
    values += pool->distance_count;
    for (int32_t first = 0; first < pool->angle_count; first += BATCH) {
        const ptrdiff_t count = min_i32(BATCH, pool->angle_count - first);
        const uint8_t *angle = pool->angles + 4 * first;
        int32_t is_cosine[BATCH];
        for (ptrdiff_t i = 0; i < count; i++, angle += 4) {
            ((point *)u)[i] = points[angle[0]] - points[angle[1]];
            ((point *)v)[i] = points[angle[2]] - points[angle[1]];
            is_cosine[i] = angle[3];
        }
        for (ptrdiff_t i = 0; i < count; i++) {
            float ux = u[2 * i], uy = u[2 * i + 1], vx = v[2 * i], vy = v[2 * i + 1];
            float dot = ux * vx + uy * vy, cross = ux * vy - uy * vx;
            values[first + i] = (is_cosine[i] ? dot : cross) / sqrtf(dot * dot + cross * cross + 1e-6f);
        }
    }
}

/* Sums a box of any size, in tiles small enough for the 16-bit integrals, and returns the total of its channels. */
MIEN_INLINE int32_t sum_tiles(const mien_crop *crop, int32_t left, int32_t top, int32_t width, int32_t height,
                              int32_t *restrict sums)
{
    const ptrdiff_t stride = crop->size + 1;
    const u16x8 *corner = (const u16x8 *)crop->integrals + top * stride + left;
    if (width * height <= EXACT_SIDE * EXACT_SIDE) {
        const u16x8 box = sum_box(corner, stride, width, height);
        MIEN_EACH_LANE(k, MIEN_DIRECTIONS) sums[k] = box[k];
    } else {
        memset(sums, 0, MIEN_DIRECTIONS * sizeof *sums);
        for (int32_t y = 0; y < height; y += EXACT_SIDE)
            for (int32_t x = 0; x < width; x += EXACT_SIDE) {
                const u16x8 tile = sum_box(corner + y * stride + x, stride, min_i32(EXACT_SIDE, width - x),
                                           min_i32(EXACT_SIDE, height - y));
                MIEN_EACH_LANE(k, MIEN_DIRECTIONS) sums[k] += tile[k];
            }
    }
    int32_t total = 0;
    MIEN_EACH_LANE(k, MIEN_DIRECTIONS) total += sums[k];
    return total;
}

MIEN_INLINE uint8_t round_to_byte(float value) { return (int32_t)clamp_f32(value + 0.5f, 0, 255); }

MIEN_INLINE void quantize_values(const float *values, ptrdiff_t count, int32_t square_roots, uint8_t *restrict features)
{
    for (ptrdiff_t i = 0; i < count; i++)
        features[i] = min_i32((square_roots ? sqrtf(255 * values[i]) : values[i]) + 0.5f, 255);
}

MIEN_INLINE void extract_box_features(const mien_pool *pool, const mien_crop *crop, uint8_t *restrict directions,
                                      uint8_t *restrict magnitudes)
{
    const point *points = (const point *)crop->shape;
    const int32_t size = crop->size, middle = size / 2;
    int32_t sums[BATCH * MIEN_DIRECTIONS], totals[BATCH], corners[2 * BATCH];
    float centres[2 * BATCH], gains[BATCH], values[BATCH * MIEN_DIRECTIONS];
    /* The mean gradient of the middle of the face estimates its contrast. */
    const float contrast = sum_tiles(crop, size / 4, size / 4, middle, middle, sums) / (float)(middle * middle) + 1;

    for (int32_t first = 0; first < pool->box_count; first += BATCH) {
        const ptrdiff_t count = min_i32(BATCH, pool->box_count - first);
        const uint8_t *triangle = pool->triangles + 3 * first, *sides = pool->box_sizes + 2 * first;
        const float *weights = pool->barycentric + 3 * first;
        for (ptrdiff_t i = 0; i < count; i++, triangle += 3, weights += 3)
            ((point *)centres)[i] =
                points[triangle[0]] * weights[0] + points[triangle[1]] * weights[1] + points[triangle[2]] * weights[2];
        for (ptrdiff_t k = 0; k < 2 * count; k++)
            corners[k] = (int32_t)clamp_f32(centres[k] + (1 - 0.5f * sides[k]), 0, size - sides[k]);
        for (ptrdiff_t i = 0; i < count; i++)
            totals[i] = sum_tiles(crop, corners[2 * i], corners[2 * i + 1], sides[2 * i], sides[2 * i + 1],
                                  sums + i * MIEN_DIRECTIONS);
        for (ptrdiff_t i = 0; i < count; i++) {
            const float expected = contrast * (sides[2 * i] * sides[2 * i + 1]);
            /* A quarter of the expected gradient is added to the total, so that noise on flat skin stays small. */
            gains[i] = 448 / (totals[i] + 0.25f * expected);
            values[i] = 80 * (float)totals[i] / expected;
        }
        quantize_values(values, count, pool->square_roots, magnitudes + first);
        for (ptrdiff_t i = 0; i < count; i++)
            MIEN_EACH_LANE(k, MIEN_DIRECTIONS) values[i * MIEN_DIRECTIONS + k] = sums[i * MIEN_DIRECTIONS + k] * gains[i];
        quantize_values(values, count * MIEN_DIRECTIONS, pool->square_roots, directions + first * MIEN_DIRECTIONS);
    }
}

MIEN_KERNEL void mien_extract_features(const mien_pool *pool, const mien_crop *crop, float *values,
                                       uint8_t *restrict features)
{
    const ptrdiff_t geometric = pool->distance_count + pool->angle_count;
    const float *low = pool->low, *gain = pool->gain;
    mien_compute_geometry(pool, crop->shape, values);
    for (ptrdiff_t i = 0; i < geometric; i++) features[i] = round_to_byte((values[i] - low[i]) * gain[i]);
    extract_box_features(pool, crop, features + geometric, features + geometric + pool->box_count * MIEN_DIRECTIONS);
}
