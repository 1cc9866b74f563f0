/* The fitted detectors of smiles and speech. */
#pragma once
#include "dense.h"

#define MIEN_MOUTH_DISTANCES 4   /* the first signals; the others are the square roots of actions */
#define MIEN_MAX_SIGNALS 128
#define MIEN_FILTERED_SIGNALS 8  /* the first signals, whose motion is measured */
#define MIEN_MOTION_FEATURES 48  /* 6 for each filtered signal */

typedef struct {
    int32_t action_count;
    const int32_t *action_indices;  /* of the signals, in the action regressor's outputs */
    int32_t brow_and_jaw_indices[4]; /* likewise: three actions that raise the brows, and jawOpen */
    const mien_mlp *smile_network;  /* reads the filtered signals' change from the baseline, then all signals */
    const mien_mlp *speech_network; /* reads the motion features */
} mien_gesture_model;

/* All zeros is the initial state. */
typedef struct {
    double time_s;
    int32_t is_initialized;
    float smoothed[2][MIEN_FILTERED_SIGNALS];  /* fast and slow low-pass filters */
    float speeds[2][2][MIEN_FILTERED_SIGNALS]; /* mean rise and mean fall, each over a short and a long time */
} mien_motion_filter;

/* The state of one tracked face. All zeros is the initial state. */
typedef struct {
    mien_motion_filter motion;
    float baseline[MIEN_FILTERED_SIGNALS]; /* the mean of the frames without a smile */
    float baseline_weight_s;
} mien_gesture_state;

/* Writes the gap between the lips, their outer height, the mouth's width and the nose's length, in eye distances.
 * The nose is rigid, so its signal shows how much of the others' motion is landmark noise. */
void mien_measure_mouth(const float *landmarks, float *distances);

/* Advances the filter to `time_s` and writes its MIEN_MOTION_FEATURES `features`. It restarts after a gap. */
void mien_update_motion_filter(mien_motion_filter *filter, const float *signals, double time_s, float *features);

/* Writes the scores of raised brows, an open mouth, a smile and speech, each from 0 to 1. */
void mien_score_gestures(const mien_gesture_model *model, mien_gesture_state *state, const float *landmarks,
                         const float *actions, double time_s, float *scores);
