#include "simd.h"

#include <math.h>

#include "gestures.h"
#include "matrix.h"

enum { SIGNAL_COUNT = MIEN_FILTERED_SIGNALS };

/* The difference of the two low-pass filters passes the rate of syllables, 2 to 7 Hz. */
static const float SMOOTHING_TIME_CONSTANTS_S[2] = {0.025f, 0.09f}, SPEED_TIME_CONSTANTS_S[2] = {0.15f, 0.5f};
static const float MAX_INTERVAL_S = 0.3f; /* speech cannot be seen in frames that are further apart */
static const float BASELINE_TIME_CONSTANT_S = 20, BASELINE_MAX_SMILE_SCORE = 0.3f;

MIEN_INLINE float measure_distance(const float *landmarks, int32_t first, int32_t second)
{
    const float dx = landmarks[2 * first] - landmarks[2 * second], dy = landmarks[2 * first + 1] - landmarks[2 * second + 1];
    return sqrtf(dx * dx + dy * dy);
}

void mien_measure_mouth(const float *landmarks, float *distances)
{
    static const uint8_t POINT_PAIRS[MIEN_MOUTH_DISTANCES][2] = {{62, 66}, {51, 57}, {48, 54}, {27, 33}};
    const float eye_distance = (measure_distance(landmarks, 36, 42) + measure_distance(landmarks, 39, 45)) / 2;
    for (int32_t i = 0; i < MIEN_MOUTH_DISTANCES; i++)
        distances[i] = measure_distance(landmarks, POINT_PAIRS[i][0], POINT_PAIRS[i][1]) / (eye_distance + 1e-3f);
}

void mien_update_motion_filter(mien_motion_filter *filter, const float *signals, double time_s, float *features)
{
    float interval_s = time_s - filter->time_s;
    if (!(filter->is_initialized && interval_s >= 0 && interval_s <= MAX_INTERVAL_S)) {
        *filter = (mien_motion_filter){.is_initialized = 1};
        for (int32_t i = 0; i < 2; i++) memcpy(filter->smoothed[i], signals, sizeof filter->smoothed[i]);
        interval_s = 0;
    }
    filter->time_s = time_s;

    float(*rows)[SIGNAL_COUNT] = (float(*)[SIGNAL_COUNT])features;
    for (int32_t i = 0; i < 2; i++) {
        const float gain = 1 - approximate_exp(-interval_s / SMOOTHING_TIME_CONSTANTS_S[i]);
        MIEN_EACH_LANE(k, SIGNAL_COUNT) filter->smoothed[i][k] += gain * (signals[k] - filter->smoothed[i][k]);
    }
    MIEN_EACH_LANE(k, SIGNAL_COUNT)
        rows[0][k] = filter->smoothed[1][k], rows[1][k] = filter->smoothed[0][k] - filter->smoothed[1][k];
    for (int32_t i = 0; i < 2; i++) {
        const float gain = 1 - approximate_exp(-interval_s / SPEED_TIME_CONSTANTS_S[i]);
        for (int32_t is_fall = 0; is_fall < 2; is_fall++)
            MIEN_EACH_LANE(k, SIGNAL_COUNT) {
                /* The floor keeps a decaying mean from becoming subnormal, which is slow. */
                float *mean_speed = &filter->speeds[i][is_fall][k];
                *mean_speed += gain * (clamp_f32(is_fall ? -rows[1][k] : rows[1][k], 1e-8f, 1) - *mean_speed);
                rows[2 + 2 * i + is_fall][k] = sqrtf(*mean_speed);
            }
    }
}

MIEN_INLINE void update_baseline(mien_gesture_state *state, const float *changes, float weight_s)
{
    state->baseline_weight_s = clamp_f32(state->baseline_weight_s + weight_s, 1e-3f, BASELINE_TIME_CONSTANT_S);
    MIEN_EACH_LANE(k, SIGNAL_COUNT) state->baseline[k] += weight_s / state->baseline_weight_s * changes[k];
}

void mien_score_gestures(const mien_gesture_model *model, mien_gesture_state *state, const float *landmarks,
                         const float *actions, double time_s, float *scores)
{
    float smile_inputs[SIGNAL_COUNT + MIEN_MAX_SIGNALS], *signals = smile_inputs + SIGNAL_COUNT;
    mien_measure_mouth(landmarks, signals);
    for (int32_t i = 0; i < model->action_count; i++)
        signals[MIEN_MOUTH_DISTANCES + i] = sqrtf(actions[model->action_indices[i]]);
    if (state->baseline_weight_s == 0) memcpy(state->baseline, signals, sizeof state->baseline);
    MIEN_EACH_LANE(k, SIGNAL_COUNT) smile_inputs[k] = signals[k] - state->baseline[k];

    const int32_t *indices = model->brow_and_jaw_indices;
    scores[0] = (actions[indices[0]] + actions[indices[1]] + actions[indices[2]]) / 3;
    scores[1] = actions[indices[3]];
    scores[2] = apply_scalar_mlp(model->smile_network, smile_inputs);
    const float interval_s = state->motion.is_initialized ? clamp_f32(time_s - state->motion.time_s, 0, MAX_INTERVAL_S) : 0;
    update_baseline(state, smile_inputs, interval_s * clamp_f32(1 - scores[2] / BASELINE_MAX_SMILE_SCORE, 0, 1));

    float features[MIEN_MOTION_FEATURES];
    mien_update_motion_filter(&state->motion, signals, time_s, features);
    scores[3] = apply_scalar_mlp(model->speech_network, features);
}
