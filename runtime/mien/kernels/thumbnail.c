#include "simd.h"

#include <math.h>

#include "cascade.h"
#include "thumbnail.h"

enum { WIDTH = 16, HEIGHT = 24, PIXEL_COUNT = WIDTH * HEIGHT, BLOCK = 4 };
_Static_assert(sizeof((mien_thumbnail *)0)->pixels == PIXEL_COUNT, "the header has the same size");

/* As fractions of a face's size. */
static const float PIXEL_SIZE = 1 / 26.f, LEFT = -0.3f, TOP = -0.5f, MAX_DRIFT = 0.06f;

MIEN_INLINE uint16_t square_difference(uint8_t a, uint8_t b)
{
    const uint8_t difference = max_u8(a, b) - min_u8(a, b);
    return difference * difference;
}

/* Returns the mean squared difference of vertical neighbours. Unlike the variance, it hardly depends on shading. */
MIEN_INLINE float measure_contrast(const uint8_t *pixels)
{
    int32_t sum = 0;
    for (ptrdiff_t i = WIDTH; i < PIXEL_COUNT; i++) sum += square_difference(pixels[i], pixels[i - WIDTH]);
    return (float)sum / (PIXEL_COUNT - WIDTH);
}

/* Returns the highest mean squared difference of any block. */
MIEN_INLINE float compare_blocks(const uint8_t *first, const uint8_t *second)
{
    uint16_t squares[PIXEL_COUNT];
    for (ptrdiff_t i = 0; i < PIXEL_COUNT; i++) squares[i] = square_difference(first[i], second[i]);
    int32_t columns[HEIGHT / BLOCK * WIDTH], highest = 0;
    for (ptrdiff_t band = 0; band < HEIGHT / BLOCK; band++)
        MIEN_EACH_LANE(x, WIDTH) {
            const uint16_t *top = squares + band * BLOCK * WIDTH + x;
            columns[band * WIDTH + x] = top[0] + top[WIDTH] + top[2 * WIDTH] + top[3 * WIDTH];
        }
    for (ptrdiff_t i = 0; i < HEIGHT / BLOCK * WIDTH; i += BLOCK)
        highest = max_i32(highest, columns[i] + columns[i + 1] + columns[i + 2] + columns[i + 3]);
    return (float)highest / (BLOCK * BLOCK);
}

MIEN_KERNEL int32_t mien_match_thumbnail(mien_thumbnail *reference, const mien_image *image,
                                         const mien_observation *observation, float max_difference)
{
    const float *box = observation->summary + MIEN_BOX, *centroid = observation->summary + MIEN_CENTROID;
    const float size = sqrtf(box[2] * box[3]);
    const float drift =
        fabsf(centroid[0] - reference->x) + fabsf(centroid[1] - reference->y) + fabsf(size - reference->size);
    const int is_in_position = drift < MAX_DRIFT * size;
    if (!is_in_position) reference->x = centroid[0], reference->y = centroid[1], reference->size = size;

    uint8_t pixels[PIXEL_COUNT], *stored = (uint8_t *)reference->pixels;
    const float x = reference->x + LEFT * reference->size, y = reference->y + TOP * reference->size;
    mien_downsample_image(image, to_fixed(x), to_fixed(y), to_fixed(PIXEL_SIZE / 2 * reference->size), WIDTH, HEIGHT,
                          WIDTH, pixels);
    if (is_in_position && compare_blocks(pixels, stored) < max_difference * max_difference * measure_contrast(stored))
        return 1;
    memcpy(stored, pixels, sizeof pixels);
    return 0;
}
