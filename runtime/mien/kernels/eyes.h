/* The eye model: one small convolutional network, applied to a patch of the frame around each eye. */
#pragma once
#include "dense.h"
#include "image.h"

#define MIEN_EYE_PATCH_WIDTH 32
#define MIEN_EYE_PATCH_HEIGHT 24
#define MIEN_EYE_MAX_ACTIVATION 63 /* of the first two convolutions; the last one's is 255 */

/* The convolutions have stride 2 and no padding: 4 x 4 to 16 channels, then 3 x 3 to 32 channels twice. Their
 * weights are int8_t, (kernel rows x columns x input channels) x output channels, and small enough that no sum of
 * products exceeds 16 bits. Their outputs are rounded and clamped. */
typedef struct {
    const mien_dense *convolutions[3];
    const mien_mlp *output_network; /* reads the last convolution's 2 x 3 x 32 outputs, then head yaw and pitch */
    float max_cached_rms;           /* in the units of a standardised patch, whose deviation is 40 */
    float cache_ttl_s;
} mien_eye_model;

/* Writes the standardised patches (2 x height x width) of the person's left and right eye, from 68 `landmarks`.
 * The right eye is mirrored, so the nose is on the left of both. */
void mien_extract_eye_patches(const mien_image *image, const float *landmarks, int8_t *patches);

/* Indices into the outputs. All but the gaze, which is in degrees, are a left and a right value. */
typedef enum {
    MIEN_EYE_CLOSURE = 0,
    MIEN_EYE_LOOK_OUT = 2,
    MIEN_EYE_LOOK_IN = 4,
    MIEN_EYE_LOOK_UP = 6,
    MIEN_EYE_LOOK_DOWN = 8,
    MIEN_EYE_VISIBILITY = 10,
    MIEN_GAZE_YAW = 12,
    MIEN_GAZE_PITCH,
    MIEN_EYE_OUTPUT_COUNT
} mien_eye_output;

/* The last patch that the network read of one tracked eye, and its outputs. An expiry of -inf is empty. */
typedef struct {
    double expiry_s;
    float values[6];
    int16_t patch[768];
} mien_eye_cache;

/* If `yaw_deg` is NaN, so is the gaze, and the head is taken to be frontal. `caches` is null, or the left and the right
 * eye's. An eye whose patch is within `max_cached_rms` of the cached one reuses its values until they expire. The
 * cached patch then stays, so that slow changes accumulate. */
void mien_estimate_eyes(const mien_eye_model *model, const mien_image *image, const float *landmarks, float yaw_deg,
                        float pitch_deg, mien_eye_cache *caches, double time_s, float *outputs);
