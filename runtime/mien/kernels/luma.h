/* From a video's Y plane to grey. */
#pragma once
#include <stdint.h>

/* Stretches video's range, 16 to 235, to 0 to 255. The rows of `grey` are packed. */
void mien_stretch_luma(const uint8_t *luma, int32_t height, int32_t width, int32_t row_stride, uint8_t *grey);
