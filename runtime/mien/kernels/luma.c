#include "simd.h"

#include "luma.h"

/* 255 / 219 is 1 + 42 / 256 closely enough, and that keeps the products in 16-bit lanes. */
MIEN_KERNEL void mien_stretch_luma(const uint8_t *luma, int32_t height, int32_t width, int32_t row_stride,
                                   uint8_t *restrict grey)
{
    for (; height > 0; height--, luma += row_stride, grey += width)
        for (int32_t x = 0; x < width; x++) {
            const uint8_t raised = luma[x] > 16 ? luma[x] : 16, level = (raised < 235 ? raised : 235) - 16;
            grey[x] = level + ((uint16_t)(42 * level + 136) >> 8);
        }
}
