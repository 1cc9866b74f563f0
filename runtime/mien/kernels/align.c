#include "simd.h"

#include <math.h>

#include "align.h"
#include "matrix.h"

MIEN_KERNEL void mien_compute_descriptors(const mien_crop *crop, const uint8_t *points, int32_t count, int32_t cell,
                                          int16_t *descriptors, float *anchors)
{
    const ptrdiff_t stride = crop->size + 1;
    const float last = crop->size - cell;
    float gains[MIEN_MAX_POINTS];

    for (ptrdiff_t i = 0; i < count; i++) {
        const float *point = crop->shape + 2 * points[i], *mean = crop->mean_shape + 2 * points[i];
        /* Grid corner k lies at k - 0.5, between two pixels. */
        const int32_t x = (int32_t)clamp_f32(point[0] + 1, cell, last),
                      y = (int32_t)clamp_f32(point[1] + 1, cell, last);
        anchors[2 * i] = x - 0.5f - mean[0];
        anchors[2 * i + 1] = y - 0.5f - mean[1];

        const u16x8 *corner = (const u16x8 *)crop->integrals + (y - cell) * stride + x - cell;
        u16x8 cells[4];
        for (int32_t k = 0; k < 4; k++)
            cells[k] = sum_box(corner + (k / 2 * stride + k % 2) * cell, stride, cell, cell);
        memcpy(descriptors + i * MIEN_DESCRIPTOR, cells, sizeof cells);
    }
    /* Square roots of fractions. One grey level a pixel is added to the total, so that flat skin gives small values. */
    for (ptrdiff_t i = 0; i < count; i++) {
        int32_t total = 4 * cell * cell;
        MIEN_EACH_LANE(k, MIEN_DESCRIPTOR) total += (uint16_t)descriptors[i * MIEN_DESCRIPTOR + k];
        gains[i] = 65025.0f / total;
    }
    for (ptrdiff_t i = 0; i < count; i++, descriptors += MIEN_DESCRIPTOR)
        for (int32_t k = 0; k < MIEN_DESCRIPTOR; k++)
            descriptors[k] = (int32_t)(sqrtf((uint16_t)descriptors[k] * gains[i]) + 0.5f);
}

MIEN_INLINE void requantize(const mien_dense *layer, const int32_t *products, int16_t *restrict values)
{
    for (ptrdiff_t k = 0; k < layer->output_count; k++)
        values[k] = (int32_t)clamp_f32(layer->bias[k] + layer->scales[k] * products[k] + 0.5f, 0, MIEN_MAX_ACTIVATION);
}

/* Replaces the crop's shape. Returns the step's logit. */
MIEN_INLINE float run_step(const mien_pass *pass, const mien_step *step, mien_crop *crop)
{
    const mien_dense *filters = &step->filters, *hidden = &step->hidden, *output = &step->output;
    const ptrdiff_t output_count = output->output_count, point_filters = filters->output_count / step->point_count;
    const ptrdiff_t length = output->input_count - hidden->output_count;
    int16_t values[step->point_count * MIEN_DESCRIPTOR + hidden->output_count];
    int32_t products[max_i32(filters->output_count, MIEN_MAX_HIDDEN)];
    float anchors[2 * step->point_count], outputs[MIEN_MAX_MODES + 1];

    prefetch_layer(filters);
    prefetch_layer(hidden);
    prefetch_layer(output);
    prefetch(step->anchor_weights, 2 * step->point_count * output_count * sizeof(float));
    prefetch(pass->modes, (output_count - 1) * 2 * crop->point_count * sizeof(float));

    mien_compute_descriptors(crop, step->points, step->point_count, step->cell_size, values, anchors);
    for (ptrdiff_t i = 0; i < step->point_count && point_filters; i++)
        multiply_integers((const int8_t *)filters->weights + i * point_filters * MIEN_DESCRIPTOR, point_filters,
                          values + i * MIEN_DESCRIPTOR, MIEN_DESCRIPTOR, products + i * point_filters);
    requantize(filters, products, values);
    multiply_integers(hidden->weights, hidden->output_count, values, length, products);
    requantize(hidden, products, values + length);
    multiply_integers(output->weights, output_count, values, output->input_count, products);
    dequantize(output, products, outputs);
    add_product(outputs, anchors, step->anchor_weights, 0, 2 * step->point_count, output_count);
    memcpy(crop->shape, crop->mean_shape, 2 * crop->point_count * sizeof(float));
    add_product(crop->shape, outputs, pass->modes, 0, output_count - 1, 2 * crop->point_count);
    return outputs[output_count - 1];
}

MIEN_KERNEL mien_alignment mien_run_pass(const mien_pass *pass, mien_crop *crop, const mien_image *image,
                                         float *landmarks)
{
    float logit = 0, squares = 0;
    mien_warp_face(crop, image, landmarks);
    for (const mien_step *step = pass->steps; step < pass->steps + pass->step_count; step++)
        logit = step->logit_decay * logit + run_step(pass, step, crop);

    const mien_similarity_transform t = crop->transform;
    for (int32_t i = 0; i < 2 * crop->point_count; i += 2) {
        float u = crop->shape[i], v = crop->shape[i + 1];
        float x = clamp_f32(t.x + t.a * u - t.b * v, -1e6f, 1e6f), y = clamp_f32(t.y + t.b * u + t.a * v, -1e6f, 1e6f);
        squares += (x - landmarks[i]) * (x - landmarks[i]) + (y - landmarks[i + 1]) * (y - landmarks[i + 1]);
        landmarks[i] = x, landmarks[i + 1] = y;
    }
    return (mien_alignment){logit, sqrtf(squares / (crop->point_count * (t.a * t.a + t.b * t.b)))};
}

float mien_track_landmarks(const mien_pass *pass, mien_crop *crop, const mien_image *image, float *landmarks,
                           const mien_stopping_criteria *criteria)
{
    for (int32_t iteration = 1;; iteration++) {
        const mien_alignment alignment = mien_run_pass(pass, crop, image, landmarks);
        const int is_unfinished =
            alignment.displacement >= criteria->min_displacement && alignment.logit >= criteria->min_logit;
        if (!is_unfinished || iteration >= criteria->max_iterations) return alignment.logit;
    }
}
