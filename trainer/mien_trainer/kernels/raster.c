#include "simd.h"

#include "raster.h"

MIEN_VECTOR(f32x4, float, 4);
MIEN_VECTOR(i32x4, int32_t, 4);

#define LANES 8
#define EDGE_TOLERANCE 1e-3f /* barycentric; prevents rounding from opening cracks between triangles */
#define MIN_AREA 1e-12f
#define SELECT(mask, a, b) (((mask) & (i32x8)(a)) | (~(mask) & (i32x8)(b)))

enum { BATCH_SIZE = 256 };

MIEN_INLINE f32x4 select_f32x4(i32x4 mask, f32x4 a, f32x4 b) { return (f32x4)((mask & (i32x4)a) | (~mask & (i32x4)b)); }
MIEN_INLINE f32x4 max_f32x4(f32x4 a, f32x4 b) { return select_f32x4(a > b, a, b); } /* NaN gives b */
MIEN_INLINE f32x4 min_f32x4(f32x4 a, f32x4 b) { return select_f32x4(a < b, a, b); }
MIEN_INLINE f32x4 pack_signed_xy(const float *point) { return (f32x4){point[0], point[1], -point[0], -point[1]}; }

/* The range of pixel centres in a triangle's bounding box, clipped to the image, as (right, bottom, -left, -top). */
MIEN_INLINE i32x4 compute_bounds(const float *a, const float *b, const float *c, f32x4 limits)
{
    const f32x4 lower_limits = {-1, -1, -1 - limits[0], -1 - limits[1]};
    const f32x4 unclipped = max_f32x4(max_f32x4(pack_signed_xy(a), pack_signed_xy(b)), pack_signed_xy(c));
    const f32x4 bounds = min_f32x4(max_f32x4(unclipped, lower_limits), limits);
    const i32x4 truncated = __builtin_convertvector(bounds, i32x4);
    return truncated + (__builtin_convertvector(truncated, f32x4) > bounds);
}

MIEN_INLINE float compute_double_area(const float *a, const float *b, const float *c)
{
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
}

MIEN_INLINE void rasterize_triangle(const mien_raster r, const float *a, const float *b, const float *c,
                                    int32_t t, i32x4 box)
{
    const f32x8 lane_offsets = {0, 1, 2, 3, 4, 5, 6, 7};
    const float ax = a[0], ay = a[1], az = a[2], scale = 1 / compute_double_area(a, b, c);
    const float bx = b[0] - ax, by = b[1] - ay, bz = b[2] - az, cx = c[0] - ax, cy = c[1] - ay, cz = c[2] - az;
    for (int32_t x = -box[2]; x <= box[0]; x += LANES) {
        const f32x8 dx = lane_offsets + ((float)x - ax);
        const i32x8 past_span = (i32x8)((float)(box[0] - x) - lane_offsets);
        for (int32_t y = -box[3]; y <= box[1]; y++) {
            const size_t index = (size_t)y * (r.width + LANES) + x;
            const float dy = (float)y - ay;
            const f32x8 weight_b = (dx * cy - dy * cx) * scale, weight_c = (dy * bx - dx * by) * scale;
            const f32x8 inverse_depth = az + weight_b * bz + weight_c * cz;
            i32x8 *old_inverse_depth = (i32x8 *)(r.inverse_depth + index);
            i32x8 *old_triangle = (i32x8 *)(r.triangle_index + index);
            i32x8 *old_weight_b = (i32x8 *)(r.weight_b + index), *old_weight_c = (i32x8 *)(r.weight_c + index);
            /* Sign bits replace comparisons, which GCC would scalarize on NEON. */
            const i32x8 outside = past_span | (i32x8)(weight_b + EDGE_TOLERANCE) | (i32x8)(weight_c + EDGE_TOLERANCE) |
                                  (i32x8)(1 + EDGE_TOLERANCE - weight_b - weight_c);
            const i32x8 visible = (~outside & (i32x8)((f32x8)*old_inverse_depth - inverse_depth)) >> 31;
            *old_inverse_depth = SELECT(visible, inverse_depth, *old_inverse_depth);
            *old_triangle = SELECT(visible, (i32x8){0} + t, *old_triangle);
            *old_weight_b = SELECT(visible, weight_b, *old_weight_b);
            *old_weight_c = SELECT(visible, weight_c, *old_weight_c);
        }
    }
}

/* Most triangles are back-facing or cover no pixel centre, unpredictably, so each batch is culled without branches. */
MIEN_KERNEL void mien_rasterize_triangles(const mien_raster *raster, const float *points, const int32_t *triangles,
                                          int32_t triangle_count, int32_t cull_back_faces)
{
    const mien_raster r = *raster;
    const f32x4 limits = {r.width - 1, r.height - 1, 0, 0};
    const float min_back_face_area = cull_back_faces ? __builtin_inff() : MIN_AREA;
    int32_t visible_indices[BATCH_SIZE];
    i32x4 boxes[BATCH_SIZE];
    for (int32_t batch_start = 0; batch_start < triangle_count; batch_start += BATCH_SIZE) {
        int32_t visible_count = 0;
        for (int32_t t = batch_start; t < min_i32(batch_start + BATCH_SIZE, triangle_count); t++) {
            const int32_t *vertices = triangles + 3 * t;
            const float *a = points + 3 * vertices[0], *b = points + 3 * vertices[1], *c = points + 3 * vertices[2];
            const float area = compute_double_area(a, b, c);
            const i32x4 box = boxes[visible_count] = compute_bounds(a, b, c, limits);
            visible_indices[visible_count] = t;
            visible_count += (((box[0] + box[2]) | (box[1] + box[3])) >= 0) &
                             ((area < -MIN_AREA) | (area > min_back_face_area));
        }
        for (int32_t i = 0; i < visible_count; i++) {
            const int32_t *vertices = triangles + 3 * visible_indices[i];
            rasterize_triangle(r, points + 3 * vertices[0], points + 3 * vertices[1], points + 3 * vertices[2],
                               visible_indices[i], boxes[i]);
        }
    }
}

/* Loads two horizontally adjacent texels. */
MIEN_INLINE f32x8 load_texel_pair(const uint8_t *p)
{
    return __builtin_convertvector(((i32x8){p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]}), f32x8);
}

MIEN_INLINE f32x4 sample_bilinear(const uint8_t *texture, int32_t width, int32_t height, float x, float y)
{
    const f32x4 last = {width - 1, height - 1}, position = min_f32x4(max_f32x4((f32x4){x, y}, (f32x4){0}), last);
    const i32x4 cell = __builtin_convertvector(min_f32x4(position, last - 1), i32x4);
    const f32x4 fraction = position - __builtin_convertvector(cell, f32x4);
    const uint8_t *top_left = texture + 4 * ((size_t)cell[1] * width + cell[0]);
    const f32x8 upper = load_texel_pair(top_left);
    const f32x8 pair = upper + (load_texel_pair(top_left + 4 * width) - upper) * fraction[1];
    const f32x4 left = {pair[0], pair[1], pair[2], pair[3]}, right = {pair[4], pair[5], pair[6], pair[7]};
    return left + (right - left) * fraction[0];
}

MIEN_INLINE int32_t shade_pixel(f32x4 texel, f32x8 attributes)
{
    const f32x4 diffuse = {attributes[0], attributes[1], attributes[2], attributes[3]}, black = {0};
    const f32x4 colour =
        texel * diffuse * (1 - attributes[6] * (texel[3] - 128) * (1.0f / 128)) + (attributes[3] + 0.5f);
    const u8x16 bytes = (u8x16)__builtin_convertvector(min_f32x4(max_f32x4(colour, black), black + 255), i32x4);
    return ((i32x4)__builtin_shuffle(bytes, (u8x16){0, 4, 8, 12}))[0] | (int32_t)0xff000000;
}

/* Each pixel is a chain of dependent loads. Three short loops let the processor overlap those of many pixels. */
MIEN_KERNEL void mien_shade_pixels(const mien_raster *raster, const int32_t *triangles, const float *attributes,
                                   const uint8_t *texture, int32_t texture_width, int32_t texture_height,
                                   uint8_t *image)
{
    const mien_raster r = *raster;
    const f32x8 *vertex_attributes = (const f32x8 *)attributes;
    int32_t columns[BATCH_SIZE];
    f32x8 interpolated[BATCH_SIZE];
    f32x4 texels[BATCH_SIZE];
    for (int32_t y = 0; y < r.height; y++)
        for (int32_t x = 0; x < r.width;) {
            int32_t pixel_count = 0;
            for (; x < r.width && pixel_count < BATCH_SIZE; x++) {
                const size_t index = (size_t)y * (r.width + LANES) + x;
                if (!(r.inverse_depth[index] > 0)) continue;
                const int32_t *vertices = triangles + 3 * r.triangle_index[index];
                const f32x8 a = vertex_attributes[vertices[0]], b = vertex_attributes[vertices[1]];
                const f32x8 c = vertex_attributes[vertices[2]];
                interpolated[pixel_count] = a + (b - a) * r.weight_b[index] + (c - a) * r.weight_c[index];
                columns[pixel_count++] = x;
            }
            for (int32_t i = 0; i < pixel_count; i++)
                texels[i] =
                    sample_bilinear(texture, texture_width, texture_height, interpolated[i][4], interpolated[i][5]);
            for (int32_t i = 0; i < pixel_count; i++) {
                const int32_t pixel = shade_pixel(texels[i], interpolated[i]);
                memcpy(image + 4 * ((size_t)y * r.width + columns[i]), &pixel, 4);
            }
        }
}

MIEN_INLINE f32x4 swizzle_yzx(f32x4 v) { return (f32x4){v[1], v[2], v[0], v[3]}; }

MIEN_KERNEL void mien_accumulate_normals(const float *points, const int32_t *triangles, int32_t triangle_count,
                                         float *normals)
{
    const f32x4 *point = (const f32x4 *)points;
    for (const int32_t *vertices = triangles; vertices < triangles + 3 * triangle_count; vertices += 3) {
        const f32x4 b = point[vertices[1]] - point[vertices[0]], c = point[vertices[2]] - point[vertices[0]];
        const f32x4 cross = swizzle_yzx(b * swizzle_yzx(c) - swizzle_yzx(b) * c);
        for (int k = 0; k < 3; k++)
            ((f32x4 *)normals)[vertices[k]] += cross;
    }
}

MIEN_KERNEL void mien_apply_blendshapes(const int16_t *shapes, const float *weights, int32_t shape_count,
                                        int32_t value_count, float *points)
{
    for (int32_t shape = 0; shape < shape_count; shape++) {
        const int16_t *offsets = shapes + (size_t)shape * value_count;
        const float weight = weights[shape];
        if (weight != 0)
            for (int32_t i = 0; i < value_count; i++)
                points[i] += weight * (float)offsets[i];
    }
}
