/* Reading the caller's pixels. */
#pragma once
#include <stdint.h>

#define MIEN_MAX_LINE_LENGTH 1280

typedef struct {
    const void *pixels;
    int32_t width, height;
    int32_t row_stride; /* in bytes; may be negative */
    int32_t channels;   /* 1, 3 or 4; an image with 3 is at least 2 pixels wide */
    int32_t red_first;
} mien_image;

/* Point (u, v) of a crop or patch lies at (x + a u - b v, y + b u + a v) in the image. */
typedef struct {
    float a, b, x, y;
} mien_similarity_transform;

/* Writes line_count x length grey values: of the pixels under (x + i dx, y + i dy), for each (x, y) of `starts`.
 * Positions are 16.16 fixed point, with pixel k covering [k, k + 1); past the edge, the border repeats. Grey is
 * OpenCV's, bit for bit. `length` is at most MIEN_MAX_LINE_LENGTH. */
void mien_sample_lines(const mien_image *image, const int32_t *starts, int32_t line_count, int32_t dx, int32_t dy,
                       int32_t length, uint8_t *grey);

/* The instruction set that the kernels use on this machine. */
const char *mien_get_simd_name(void);
