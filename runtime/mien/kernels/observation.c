#include "simd.h"

#include <math.h>

#include "observation.h"

static const float INITIAL_VARIANCE = 1e8f; /* the first tracked frame replaces an alignment from a box */

/* The mean of (points - reference), and the mean of its square, in crop pixels. */
typedef struct {
    float squared_mean, mean_square;
} displacement;

MIEN_INLINE displacement measure_displacement(const float *points, const float *reference, int32_t count,
                                              float inverse_area)
{
    float x = 0, y = 0, squares = 0;
    for (ptrdiff_t i = 0; i < 2 * count; i += 2) {
        const float dx = points[i] - reference[i], dy = points[i + 1] - reference[i + 1];
        x += dx, y += dy, squares += dx * dx + dy * dy;
    }
    return (displacement){(x * x + y * y) * inverse_area / (count * count), squares * inverse_area / count};
}

/* How far a squared displacement exceeds what noise of this limit explains, in units of the limit's square. */
MIEN_INLINE float compute_excess(float square, float limit) { return clamp_f32(square / (limit * limit) - 1, 0, 1e6f); }

/* A Kalman filter for each landmark, with variances in units of the measurement's. The process noise is the part of
 * the innovation that noise cannot explain. So a still face gets a running mean, and a moving one a gain near 1. */
MIEN_INLINE void smooth_landmarks(const mien_smoothing *smoothing, const mien_observation *previous, int32_t count,
                                  float inverse_area, mien_observation *restrict observation)
{
    const float *prior = previous->smoothed_landmarks, *measured = observation->landmarks;
    const displacement innovation = measure_displacement(measured, prior, count, inverse_area);
    const float common_noise = smoothing->min_process_noise +
                               compute_excess(innovation.squared_mean, smoothing->centroid_noise_px) +
                               compute_excess(innovation.mean_square, smoothing->shape_noise_px);
    const float point_noise_px = smoothing->point_noise_px;
    for (ptrdiff_t i = 0; i < count; i++) {
        const float dx = measured[2 * i] - prior[2 * i], dy = measured[2 * i + 1] - prior[2 * i + 1];
        const float variance =
            previous->variances[i] + common_noise + compute_excess((dx * dx + dy * dy) * inverse_area, point_noise_px);
        const float gain = observation->variances[i] = variance / (variance + 1);
        observation->smoothed_landmarks[2 * i] = prior[2 * i] + gain * dx;
        observation->smoothed_landmarks[2 * i + 1] = prior[2 * i + 1] + gain * dy;
    }
}

MIEN_INLINE void compute_box_and_centroid(const float *points, int32_t count, float *box, float *centroid)
{
    for (int32_t axis = 0; axis < 2; axis++) {
        float low = points[axis], high = low, sum = 0;
        for (int32_t i = axis; i < 2 * count; i += 2) {
            low = points[i] < low ? points[i] : low;
            high = points[i] > high ? points[i] : high;
            sum += points[i];
        }
        box[axis] = low, box[axis + 2] = high - low, centroid[axis] = sum / count;
    }
}

/* Fills everything but the landmarks and the alignment logit. */
static void complete_observation(const mien_observer *observer, const mien_image *image, mien_observation *observation,
                                 uint8_t *features)
{
    float *summary = observation->summary;
    compute_box_and_centroid(observation->smoothed_landmarks, observer->crop->point_count, summary + MIEN_BOX,
                             summary + MIEN_CENTROID);
    if (observer->head) mien_estimate_pose(observer->head, observation->smoothed_landmarks, summary + MIEN_POSE);
    else summary[MIEN_POSE] = summary[MIEN_POSE + 1] = summary[MIEN_POSE + 2] = NAN;
    mien_extract_appearance(observer->crop, observer->appearance_points, observation->appearance);
    for (int32_t i = 0; i < observer->extractor_count; i++) {
        const mien_extractor *extractor = &observer->extractors[i];
        if (extractor->crop != observer->crop) mien_warp_face(extractor->crop, image, observation->landmarks);
        mien_extract_features(extractor->pool, extractor->crop, observer->geometry,
                              features + extractor->feature_offset);
    }
}

void mien_observe_aligned_face(const mien_observer *observer, const mien_image *image, const float *landmarks,
                               float alignment_logit, mien_observation *observation, uint8_t *features)
{
    const size_t size = 2 * observer->crop->point_count * sizeof(float);
    memcpy(observation->landmarks, landmarks, size);
    memcpy(observation->smoothed_landmarks, landmarks, size);
    memcpy(observation->next_start, landmarks, size);
    for (int32_t i = 0; i < observer->crop->point_count; i++) observation->variances[i] = INITIAL_VARIANCE;
    observation->summary[MIEN_ALIGNMENT_LOGIT] = alignment_logit;
    complete_observation(observer, image, observation, features);
}

MIEN_KERNEL void mien_observe_tracked_face(const mien_observer *observer, const mien_image *image,
                                           const mien_observation *previous, float dx, float dy,
                                           mien_observation *observation, uint8_t *features)
{
    const int32_t count = observer->crop->point_count;
    float *landmarks = observation->landmarks, *start = observation->next_start;
    for (ptrdiff_t i = 0; i < 2 * count; i += 2)
        start[i] = previous->next_start[i] + dx, start[i + 1] = previous->next_start[i + 1] + dy;
    memcpy(landmarks, start, 2 * count * sizeof(float));
    observation->summary[MIEN_ALIGNMENT_LOGIT] =
        mien_track_landmarks(observer->pass, observer->crop, image, landmarks, &observer->criteria);

    const mien_similarity_transform t = observer->crop->transform;
    const float inverse_area = 1 / (t.a * t.a + t.b * t.b), hold_px = observer->smoothing.start_hold_px;
    if (!(measure_displacement(landmarks, start, count, inverse_area).mean_square < hold_px * hold_px))
        memcpy(start, landmarks, 2 * count * sizeof(float));
    smooth_landmarks(&observer->smoothing, previous, count, inverse_area, observation);
    complete_observation(observer, image, observation, features);
}
