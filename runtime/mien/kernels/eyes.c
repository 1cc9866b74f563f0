#include "simd.h"

#include <math.h>

#include "eyes.h"
#include "grey.h"
#include "matrix.h"

enum { WIDTH = MIEN_EYE_PATCH_WIDTH, HEIGHT = MIEN_EYE_PATCH_HEIGHT, PIXEL_COUNT = WIDTH * HEIGHT };
enum { SAMPLE_WIDTH = 2 * WIDTH + 2, SAMPLE_HEIGHT = 2 * HEIGHT + 2 };
enum { MAX_CHANNELS = 32, MAX_BLOCK = 5, FEATURE_COUNT = 2 * 3 * 32 };
enum { CLOSURE, VISIBILITY, LOOK_OUT, LOOK_UP, GAZE_OUT, GAZE_UP, VALUE_COUNT }; /* the output network's outputs */
_Static_assert(sizeof(mien_eye_cache) == 8 + 4 * VALUE_COUNT + 2 * PIXEL_COUNT, "the cache holds values and a patch");

/* `width` and `height` are the input's. `block` output positions are computed together, and divides their number. */
typedef struct {
    int32_t width, height, input_channels, kernel_side, channels, block, max_output;
} convolution_shape;

static const convolution_shape SHAPES[3] = {{WIDTH, HEIGHT, 1, 4, 16, 5, MIEN_EYE_MAX_ACTIVATION},
                                            {15, 11, 16, 3, 32, 5, MIEN_EYE_MAX_ACTIVATION},
                                            {7, 5, 32, 3, 32, 3, 255}};
static const float SAMPLE_STEP = 0.8f / (2 * WIDTH); /* in eye distances */
static const float PATCH_STD = 40, VARIANCE_FLOOR = 144, FULL_LOOK_DEG = 40;

/* Reads 2 x 2 samples per patch pixel around (x, y), in steps of (a, b) times `direction` along a row, and
 * downsamples them with the filter (1, 3, 3, 1). The `pixels` are in quarter grey levels. */
MIEN_INLINE void sample_patch(const mien_image *image, float x, float y, float a, float b, float direction,
                              int16_t *restrict pixels)
{
    uint8_t samples[SAMPLE_HEIGHT][SAMPLE_WIDTH];
    sample_grid(image, (mien_similarity_transform){a, b, x, y}, -0.5f * (SAMPLE_WIDTH - 1) * direction,
                -0.5f * (SAMPLE_HEIGHT - 1), direction, 1, SAMPLE_WIDTH, SAMPLE_HEIGHT, samples[0]);
    /* Pairs of samples are read as little-endian words, which shifts separate faster than shuffles do. */
    uint16_t lines[SAMPLE_HEIGHT][WIDTH];
    MIEN_EACH_LANE(row, SAMPLE_HEIGHT)
        MIEN_EACH_LANE(i, WIDTH) {
            uint16_t left, right;
            memcpy(&left, samples[row] + 2 * i, 2), memcpy(&right, samples[row] + 2 * i + 2, 2);
            lines[row][i] = (left & 255) + 3 * ((left >> 8) + (right & 255)) + (right >> 8);
        }
    MIEN_EACH_LANE(row, HEIGHT)
        MIEN_EACH_LANE(i, WIDTH) {
            const uint16_t inner = lines[2 * row + 1][i] + lines[2 * row + 2][i];
            pixels[row * WIDTH + i] = (uint16_t)(lines[2 * row][i] + 3 * inner + lines[2 * row + 3][i] + 8) >> 4;
        }
}

/* Scales to zero mean and a standard deviation of about PATCH_STD, within +-127. */
MIEN_INLINE void standardize_patch(int16_t *pixels)
{
    int32_t sum = 0, square_sum = 0;
    for (ptrdiff_t i = 0; i < PIXEL_COUNT; i++) sum += pixels[i], square_sum += pixels[i] * pixels[i];
    const float mean = (float)sum / PIXEL_COUNT;
    const float gain = PATCH_STD / sqrtf((float)square_sum / PIXEL_COUNT - mean * mean + VARIANCE_FLOOR);
    for (ptrdiff_t i = 0; i < PIXEL_COUNT; i++)
        pixels[i] = clamp_i32((int32_t)((pixels[i] - mean) * gain + 128.5f), 1, 255) - 128;
}

/* Each patch is centred between its eye's corners. Its size follows the distance between the eyes and the length
 * of the nose, since yaw shortens only the first and pitch only the second. */
MIEN_KERNEL static void extract_patches(const mien_image *image, const float *landmarks, int16_t patches[2][PIXEL_COUNT])
{
    const float(*points)[2] = (const float(*)[2])landmarks;
    const float x[2] = {(points[42][0] + points[45][0]) / 2, (points[36][0] + points[39][0]) / 2};
    const float y[2] = {(points[42][1] + points[45][1]) / 2, (points[36][1] + points[39][1]) / 2};
    const float dx = x[0] - x[1], dy = y[0] - y[1];
    const float nose_dx = points[33][0] - (x[0] + x[1]) / 2, nose_dy = points[33][1] - (y[0] + y[1]) / 2;
    const float squared_ratio = (nose_dx * nose_dx + nose_dy * nose_dy) / (dx * dx + dy * dy + 1e-6f);
    const float step = SAMPLE_STEP * sqrtf(0.5f + 0.85f * squared_ratio);
    MIEN_EACH_LANE(side, 2) {
        sample_patch(image, x[side], y[side], dx * step, dy * step, 1 - 2 * side, patches[side]);
        standardize_patch(patches[side]);
    }
}

void mien_extract_eye_patches(const mien_image *image, const float *landmarks, int8_t *patches)
{
    int16_t wide_patches[2][PIXEL_COUNT];
    extract_patches(image, landmarks, wide_patches);
    for (ptrdiff_t i = 0; i < 2 * PIXEL_COUNT; i++) patches[i] = wide_patches[i / PIXEL_COUNT][i % PIXEL_COUNT];
}

/* The widest vector of int16_t that the target has: on NEON, GCC splits a wider one into scalars. */
#ifdef __x86_64__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
MIEN_VECTOR(channel_vector, int16_t, LANES);

/* Writes the sums of products at `block` output positions from `first`. Every size must be a constant, so that the
 * sums stay in registers. Sums of 16 bits take half the instructions of sums of 32. */
MIEN_INLINE void convolve_block(const int8_t *weights, const int16_t *inputs, convolution_shape shape, int32_t first,
                                int16_t *restrict outputs)
{
    const int32_t column_count = (shape.width - shape.kernel_side) / 2 + 1, vector_count = shape.channels / LANES;
    const int16_t *windows[MAX_BLOCK];
    for (uint32_t i = 0, position = first; i < (uint32_t)shape.block; i++, position++)
        windows[i] = inputs + 2 * (position / column_count * shape.width + position % column_count) * shape.input_channels;

    channel_vector sums[MAX_BLOCK][MAX_CHANNELS / LANES] = {0};
    MIEN_EACH_LANE(row, shape.kernel_side)
        MIEN_EACH_LANE(column, shape.kernel_side * shape.input_channels) {
            const ptrdiff_t offset = row * shape.width * shape.input_channels + column;
#pragma GCC unroll 4
            for (int32_t v = 0; v < vector_count; v++, weights += LANES) {
                channel_vector widened;
                for (int32_t k = 0; k < LANES; k++) widened[k] = weights[k];
#pragma GCC unroll 5
                for (int32_t i = 0; i < shape.block; i++) sums[i][v] += widened * windows[i][offset];
            }
        }
    for (int32_t i = 0; i < shape.block; i++)
        for (int32_t v = 0; v < vector_count; v++) ((channel_vector *)outputs)[i * vector_count + v] = sums[i][v];
}

MIEN_INLINE void convolve(const mien_dense *layer, const int16_t *inputs, convolution_shape shape,
                          int16_t *restrict outputs)
{
    const int32_t position_count =
        ((shape.width - shape.kernel_side) / 2 + 1) * ((shape.height - shape.kernel_side) / 2 + 1);
    const int32_t block_count = position_count / shape.block;
    MIEN_EACH_LANE(block, block_count)
        convolve_block(layer->weights, inputs, shape, block * shape.block, outputs + block * shape.block * shape.channels);
    MIEN_EACH_LANE(position, position_count)
        MIEN_EACH_LANE(k, shape.channels) {
            int16_t *output = outputs + position * shape.channels + k;
            *output = clamp_i32((int32_t)(layer->bias[k] + layer->scales[k] * *output + 0.5f), 0, shape.max_output);
        }
}

MIEN_INLINE uint8_t quantize_angle(float angle_deg) { return (int32_t)clamp_f32(2 * angle_deg + 128.5f, 0, 255); }

MIEN_KERNEL static void apply_network(const mien_eye_model *model, const int16_t *patch, float outward_yaw_deg,
                                      float pitch_deg, float *outputs)
{
    for (int32_t i = 0; i < 3; i++) prefetch_layer(model->convolutions[i]);
    int16_t first[11 * 15 * 16], second[5 * 7 * 32], third[FEATURE_COUNT];
    convolve(model->convolutions[0], patch, SHAPES[0], first);
    convolve(model->convolutions[1], first, SHAPES[1], second);
    convolve(model->convolutions[2], second, SHAPES[2], third);
    uint8_t features[FEATURE_COUNT + 2];
    for (ptrdiff_t i = 0; i < FEATURE_COUNT; i++) features[i] = third[i];
    features[FEATURE_COUNT] = quantize_angle(outward_yaw_deg), features[FEATURE_COUNT + 1] = quantize_angle(pitch_deg);
    float values[model->output_network->value_count];
    mien_apply_mlp(model->output_network, features, values);
    memcpy(outputs, values, VALUE_COUNT * sizeof(float));
}

MIEN_KERNEL static float compute_rms_difference(const int16_t *first, const int16_t *second)
{
    int32_t square_sum = 0;
    for (ptrdiff_t i = 0; i < PIXEL_COUNT; i++) {
        const int16_t difference = first[i] - second[i];
        square_sum += difference * difference;
    }
    return sqrtf((float)square_sum / PIXEL_COUNT);
}

void mien_estimate_eyes(const mien_eye_model *model, const mien_image *image, const float *landmarks, float yaw_deg,
                        float pitch_deg, mien_eye_cache *caches, double time_s, float *outputs)
{
    int16_t patches[2][PIXEL_COUNT];
    extract_patches(image, landmarks, patches);

    const int has_pose = !isnan(yaw_deg);
    float gaze_right = 0, gaze_up = 0, weight_sum = 0;
    MIEN_EACH_LANE(side, 2) {
        const float direction = 1 - 2 * side;
        mien_eye_cache *cache = caches ? &caches[side] : &(mien_eye_cache){.expiry_s = -INFINITY};
        const int is_cached =
            time_s < cache->expiry_s && compute_rms_difference(patches[side], cache->patch) < model->max_cached_rms;
        if (!is_cached) {
            const float outward_yaw_deg = has_pose ? direction * yaw_deg : 0;
            apply_network(model, patches[side], outward_yaw_deg, has_pose ? pitch_deg : 0, cache->values);
            memcpy(cache->patch, patches[side], sizeof cache->patch);
            cache->expiry_s = time_s + model->cache_ttl_s;
        }
        const float *values = cache->values;
        const float closure = outputs[MIEN_EYE_CLOSURE + side] = sigmoid(values[CLOSURE]);
        const float visibility = outputs[MIEN_EYE_VISIBILITY + side] = sigmoid(values[VISIBILITY]);
        outputs[MIEN_EYE_LOOK_OUT + side] = clamp_f32(values[LOOK_OUT], 0, 1);
        outputs[MIEN_EYE_LOOK_IN + side] = clamp_f32(-values[LOOK_OUT], 0, 1);
        outputs[MIEN_EYE_LOOK_UP + side] = clamp_f32(values[LOOK_UP], 0, 1);
        outputs[MIEN_EYE_LOOK_DOWN + side] = clamp_f32(-values[LOOK_UP], 0, 1);
        const float weight = visibility * (1 - closure) + 0.01f;
        gaze_right += weight * direction * values[GAZE_OUT], gaze_up += weight * values[GAZE_UP];
        weight_sum += weight;
    }
    outputs[MIEN_GAZE_YAW] = has_pose ? FULL_LOOK_DEG * gaze_right / weight_sum : NAN;
    outputs[MIEN_GAZE_PITCH] = has_pose ? FULL_LOOK_DEG * gaze_up / weight_sum : NAN;
}
