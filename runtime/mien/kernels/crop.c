#include "simd.h"

#include "crop.h"
#include "grey.h"

static mien_similarity_transform fit_transform(const float *from, const float *to, int32_t points)
{
    float u0 = 0, v0 = 0, x0 = 0, y0 = 0;
    for (int32_t i = 0; i < 2 * points; i += 2) u0 += from[i], v0 += from[i + 1], x0 += to[i], y0 += to[i + 1];
    u0 /= points, v0 /= points, x0 /= points, y0 /= points;

    float dot = 0, cross = 0, norm = 0;
    for (int32_t i = 0; i < 2 * points; i += 2) {
        float u = from[i] - u0, v = from[i + 1] - v0, x = to[i] - x0, y = to[i + 1] - y0;
        dot += u * x + v * y, cross += u * y - v * x, norm += u * u + v * v;
    }
    float a = dot / norm, b = cross / norm;
    if (!(a * a + b * b > 1e-6f)) a = 1e-3f, b = 0; /* collapsed landmarks must still be invertible */
    return (mien_similarity_transform){a, b, x0 - a * u0 + b * v0, y0 - b * u0 - a * v0};
}

/* Reads four samples a crop pixel, whatever the size of the face, and filters them down. A sharper source
 * gets a wider filter, so that a 200 px face and a 48 px one come out equally blurred. */
MIEN_INLINE void sample_crop(mien_crop *crop, const mien_image *image)
{
    static const uint16_t FILTERS[5][3] = {{0, 2, 6}, {0, 3, 5}, {0, 4, 4}, {1, 2, 5}, {1, 3, 4}};
    const mien_similarity_transform t = crop->transform;
    const int32_t size = crop->size, side = 2 * size + 4;

    sample_grid(image, t, -1.25f, -1.25f, 0.5f, 0.5f, side, side, crop->samples);
    const uint16_t *filter = FILTERS[(int32_t)clamp_f32(4.5f - 3 / (t.a * t.a + t.b * t.b), 0, 4)];
    const uint16_t outer = filter[0], middle = filter[1], inner = filter[2];
    for (int32_t y = 0; y < size; y++) {
        /* Pairs of samples are read as little-endian words, which shifts separate faster than shuffles do. */
        uint16_t even[MIEN_MAX_CROP + 16], odd[MIEN_MAX_CROP + 16];
        for (ptrdiff_t x = 0; x < round_up(size + 2, 16); x++) {
            uint16_t p[6];
            for (int32_t row = 0; row < 6; row++) memcpy(p + row, crop->samples + (2 * y + row) * side + 2 * x, 2);
            even[x] = outer * ((p[0] & 255) + (p[5] & 255)) + middle * ((p[1] & 255) + (p[4] & 255)) +
                      inner * ((p[2] & 255) + (p[3] & 255));
            odd[x] = outer * ((p[0] >> 8) + (p[5] >> 8)) + middle * ((p[1] >> 8) + (p[4] >> 8)) +
                     inner * ((p[2] >> 8) + (p[3] >> 8));
        }
        uint8_t *restrict out = crop->pixels + y * size;
        for (ptrdiff_t x = 0; x < size; x++)
            out[x] = (uint16_t)(outer * (even[x] + odd[x + 2]) + middle * (odd[x] + even[x + 2]) +
                                inner * (even[x + 1] + odd[x + 1]) + 128) >> 8;
    }
}

MIEN_KERNEL void mien_warp_face(mien_crop *crop, const mien_image *image, const float *landmarks)
{
    const mien_similarity_transform t = crop->transform = fit_transform(crop->mean_shape, landmarks, crop->point_count);
    const float norm = t.a * t.a + t.b * t.b, a = t.a / norm, b = t.b / norm;
    for (int32_t i = 0; i < 2 * crop->point_count; i += 2) {
        float x = landmarks[i] - t.x, y = landmarks[i + 1] - t.y;
        crop->shape[i] = a * x + b * y;
        crop->shape[i + 1] = a * y - b * x;
    }
    sample_crop(crop, image);
    mien_compute_integrals(crop);
}

MIEN_INLINE uint8_t subtract_clamped(uint8_t a, uint8_t b) { return max_u8(a, b) - b; }

/* A gradient is split between the two nearest of eight directions, 45 degrees apart, by the parallelogram rule: a
 * diagonal gets the lesser of its two components, and an axis the rest of the greater. */
MIEN_INLINE void split_gradients(const uint8_t *row, ptrdiff_t size, uint8_t components[restrict][MIEN_DIRECTIONS])
{
    for (ptrdiff_t x = 0; x < size; x++) {
        const uint8_t right = subtract_clamped(row[x + 1], row[x - 1]), left = subtract_clamped(row[x - 1], row[x + 1]);
        const uint8_t down = subtract_clamped(row[x + size], row[x - size]);
        const uint8_t up = subtract_clamped(row[x - size], row[x + size]);
        components[x][0] = subtract_clamped(right, down | up), components[x][1] = min_u8(right, down);
        components[x][2] = subtract_clamped(down, right | left), components[x][3] = min_u8(down, left);
        components[x][4] = subtract_clamped(left, down | up), components[x][5] = min_u8(left, up);
        components[x][6] = subtract_clamped(up, right | left), components[x][7] = min_u8(up, right);
    }
}

MIEN_KERNEL void mien_compute_integrals(mien_crop *crop)
{
    const ptrdiff_t size = crop->size, stride = size + 1;
    u16x8 *integrals = (u16x8 *)crop->integrals;
    uint8_t components[MIEN_MAX_CROP][MIEN_DIRECTIONS];

    /* The outermost pixels have no gradient, so the first two rows and columns are zero. */
    memset(integrals, 0, 2 * stride * sizeof *integrals);
    for (ptrdiff_t y = 1; y < size - 1; y++) {
        split_gradients(crop->pixels + y * size, size, components);
        u16x8 *out = integrals + (y + 1) * stride, sum = {0};
        out[0] = out[1] = sum;
#pragma GCC unroll 8
        for (ptrdiff_t x = 1; x < size - 1; x++) {
            u16x8 widened;
            for (int32_t k = 0; k < MIEN_DIRECTIONS; k++) widened[k] = components[x][k];
            sum += widened;
            out[x + 1] = out[x + 1 - stride] + sum;
        }
        out[size] = out[size - 1];
    }
    memcpy(integrals + size * stride, integrals + (size - 1) * stride, stride * sizeof *integrals);
}
