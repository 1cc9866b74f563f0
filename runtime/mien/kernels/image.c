#include "simd.h"

#include "grey.h"
#include "lookup.h"

enum { LINES_AHEAD = 8, OFFSET_BLOCK = 8 };
enum { MAX_CONVERTED_PIXELS = 32 << 10 }; /* they are on the stack */

/* The first and the last pixel that lines reach along one axis. */
typedef struct {
    int64_t first, last;
} pixel_range;

MIEN_INLINE pixel_range measure_range(line_set lines, int32_t axis)
{
    int32_t low = INT32_MAX, high = INT32_MIN;
    for (ptrdiff_t i = 0; i < lines.count; i++)
        low = min_i32(low, lines.starts[2 * i + axis]), high = max_i32(high, lines.starts[2 * i + axis]);
    const int64_t extent = (int64_t)(axis ? lines.dy : lines.dx) * (lines.length - 1);
    return (pixel_range){(low + (extent < 0 ? extent : 0)) >> 16, (high + (extent > 0 ? extent : 0)) >> 16};
}

MIEN_INLINE int is_range_inside(pixel_range range, int32_t margin_before, int32_t margin_after, int32_t size)
{
    return range.first >= margin_before && range.last + margin_after < size;
}

/* The displacements of a line's samples from its start. They are unsigned, so that a position far outside the image
 * wraps around and is clamped. */
typedef struct {
    uint32_t x[MIEN_MAX_LINE_LENGTH], y[MIEN_MAX_LINE_LENGTH];
} line_steps;

MIEN_INLINE void compute_offsets(mien_image image, const int32_t *start, const line_steps *steps, ptrdiff_t count,
                                 int clamp, int32_t *restrict offsets)
{
    for (ptrdiff_t i = 0; i < count; i++) {
        int32_t column = (int32_t)(start[0] + steps->x[i]) >> 16, row = (int32_t)(start[1] + steps->y[i]) >> 16;
        if (clamp) column = clamp_i32(column, 0, image.width - 1), row = clamp_i32(row, 0, image.height - 1);
        offsets[i] = (uint32_t)row * image.row_stride + column * image.channels;
    }
}

MIEN_INLINE void gather_lines(const mien_image *image, line_set lines, int is_inside, uint8_t *grey)
{
    /* The lines are those of a square grid. */
    const intptr_t down = (int32_t)((uint32_t)lines.dx * LINES_AHEAD) >> 16;
    const intptr_t left = (int32_t)((uint32_t)lines.dy * LINES_AHEAD) >> 16;
    /* Offsets are computed in whole blocks; the next line overwrites the excess. */
    const ptrdiff_t padded_length = round_up(lines.length, OFFSET_BLOCK);
    line_steps steps;
    for (uint32_t i = 0; i < padded_length; i++) steps.x[i] = i * lines.dx, steps.y[i] = i * lines.dy;

    for (const int32_t *start = lines.starts, *end = start + 2 * lines.count; start < end;) {
        int32_t offsets[GREY_BATCH + OFFSET_BLOCK], count = 0, highest = INT32_MIN;
        for (; start < end && count + lines.length <= GREY_BATCH; start += 2, count += lines.length)
            if (is_inside) compute_offsets(*image, start, &steps, padded_length, 0, offsets + count);
            else compute_offsets(*image, start, &steps, padded_length, 1, offsets + count);
        for (ptrdiff_t i = 0; i < count * !is_inside; i++) highest = max_i32(highest, offsets[i]);
        prefetch_pixels(image, down * image->row_stride - left * image->channels, offsets, count, lines.dx);
        read_grey(image, 0, offsets, count, highest, grey);
        grey += count;
    }
}

#ifdef MIEN_LOOKUP
/* Returns 0, and writes nothing, if lookups would be slower or would read outside the image. */
MIEN_INLINE int try_lookup(const mien_image *image, line_set lines, pixel_range columns, pixel_range rows,
                           uint8_t *grey)
{
    if (!can_look_up(lines) || !is_range_inside(columns, 1, WINDOW_WIDTH + 2, image->width) ||
        !is_range_inside(rows, 1, 1, image->height))
        return 0;
    const ptrdiff_t channels = image->channels, stride = image->row_stride, height = rows.last - rows.first + 1;
    const ptrdiff_t width = round_up(columns.last - columns.first + 1, CONVERSION_BLOCK);
    /* Colours are converted first, which pays only while there are hardly more pixels than samples. */
    if (channels > 1 && width * height > min_i32(MAX_CONVERTED_PIXELS, 3 * lines.count * lines.length / 2)) return 0;

    const uint8_t *pixels = image->pixels, *corner = pixels + rows.first * stride + columns.first * channels;
    for (ptrdiff_t row = 0; row < height; row++) prefetch(corner + row * stride, (width + WINDOW_WIDTH) * channels);
    if (channels == 1) {
        look_up_lines(pixels, stride, lines, grey);
        return 1;
    }
    /* The lookups also load, and discard, what lies around the converted pixels. */
    uint8_t buffer[width * (height + 2) + 2 * WINDOW_WIDTH], *converted = buffer + width + WINDOW_WIDTH;
    for (ptrdiff_t row = 0; row < height; row++)
        convert_row(image, corner + row * stride, width, converted + row * width);
    look_up_lines(converted - rows.first * width - columns.first, width, lines, grey);
    return 1;
}
#endif

MIEN_KERNEL void mien_sample_lines(const mien_image *image, const int32_t *starts, int32_t line_count, int32_t dx,
                                   int32_t dy, int32_t length, uint8_t *grey)
{
    const line_set lines = {starts, line_count, dx, dy, length};
    const pixel_range columns = measure_range(lines, 0), rows = measure_range(lines, 1);
#ifdef MIEN_LOOKUP
    if (try_lookup(image, lines, columns, rows, grey)) return;
#endif
    /* Short of the last column, a colour pixel can be read as a word. */
    const int is_inside = is_range_inside(columns, 0, 1, image->width) && is_range_inside(rows, 0, 0, image->height);
    gather_lines(image, lines, is_inside, grey);
}

const char *mien_get_simd_name(void)
{
#if defined(MIEN_CLONES)
    return __builtin_cpu_supports("avx2") ? "avx2" : "sse2";
#elif defined(__AVX2__)
    return "avx2";
#elif defined(__SSE2__)
    return "sse2";
#elif defined(__ARM_NEON)
    return "neon";
#else
    return "scalar";
#endif
}
