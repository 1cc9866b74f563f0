/* A software renderer for dense triangle meshes. Every vertex index must be valid. */
#pragma once
#include <stdint.h>

/* A visibility buffer. The row stride is `width + 8`, so that an eight-lane store is valid at any column. */
typedef struct {
    int32_t width, height;
    float *inverse_depth; /* larger is nearer; 0 where no triangle is drawn */
    int32_t *triangle_index;
    float *weight_b, *weight_c; /* barycentric weights of the triangle's second and third vertices */
} mien_raster;

/* Each of `points` is (x, y, inverse depth), with pixel centres at integers. With `cull_back_faces`, only triangles
 * that are anticlockwise in the image are drawn. */
void mien_rasterize_triangles(const mien_raster *raster, const float *points, const int32_t *triangles,
                              int32_t triangle_count, int32_t cull_back_faces);

/* Writes the covered pixels of the BGRA `image`, with alpha 255. Each vertex has eight `attributes`: diffuse blue,
 * green and red, specular, texel column and row, wrinkle depth, and padding. With wrinkle = (texel[3] - 128) / 128,
 * colour = texel * diffuse * (1 - wrinkle depth * wrinkle) + specular. `texture` is at least 2 x 2. */
void mien_shade_pixels(const mien_raster *raster, const int32_t *triangles, const float *attributes,
                       const uint8_t *texture, int32_t texture_width, int32_t texture_height, uint8_t *image);

/* Adds each triangle's area-weighted normal to the `normals` of its vertices. `points` and `normals` have four floats
 * per vertex, of which the last is ignored. */
void mien_accumulate_normals(const float *points, const int32_t *triangles, int32_t triangle_count, float *normals);

/* points += the sum of weights[i] * shapes[i], where each shape has `value_count` elements. */
void mien_apply_blendshapes(const int16_t *shapes, const float *weights, int32_t shape_count, int32_t value_count,
                            float *points);
