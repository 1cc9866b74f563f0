/* The temporal model of one tracked face: speech level, neutral baseline and score filter. */
#pragma once
#include "forest.h"

#define MIEN_OCCLUSION_MASKS 4

/* See TemporalFilterParameters. */
typedef struct {
    float smoothing_s, neutral_bias, speech_bias, turn_gate_per_deg, occlusion_gate, baseline_memory_s, occlusion_bias;
    float confirmation_evidence_s;
} mien_filter_parameters;

/* Weighted means over the frames that were most likely neutral. */
typedef struct {
    float *inputs;
    float weight_s; /* the sum of the weights; 0 before the first frame */
    float neutral_probability, yaw_deg, pitch_deg;
    int32_t is_calibrated;        /* `prior` is fixed */
    float prior[MIEN_MAX_LABELS]; /* the static probabilities, by which pairwise trees are sampled */
} mien_baseline;

/* Lip movement, in eye distances. `rise` and `fall` are exponentially decaying sums. */
typedef struct {
    float opening, rise, fall, level;
} mien_speech;

typedef struct {
    mien_filter_parameters parameters;
    int32_t label_count, input_count;
    int32_t neutral_index;    /* or -1 */
    int32_t has_speech_input; /* the last input is the speech level */
    int32_t adapts_baseline;
    uint8_t *pair_inputs; /* the pair slot that holds the baseline; null without one */
    float *pair_prior;
    const float *offsets; /* 2 x labels, added to the static and the pairwise scores */

    int32_t label_index; /* or -1, which restarts the filter */
    int32_t is_label_confirmed;
    int32_t occlusion_mask;
    double time_s;
    float step_s;
    mien_speech speech;
    float *scores, *probabilities;
    float evidence_s[MIEN_MAX_LABELS];
    /* Masked and unmasked features are not comparable, so each occlusion mask has its own baseline. */
    mien_baseline baselines[MIEN_OCCLUSION_MASKS];
} mien_expression_state;

/* The gap between the inner lips of 68 (x, y) landmarks, divided by the distance between the eyes. */
float mien_compute_mouth_opening(const float *landmarks);

/* Updates the speech level and, if `has_speech_input`, writes it to `inputs`. Loads the baseline into the pair slot. */
void mien_begin_frame(mien_expression_state *state, uint8_t *inputs, double time_s, int32_t occlusion_mask,
                      float mouth_opening);

/* Filters the `scores` of mien_predict into `probabilities`, `label_index` and `is_label_confirmed`, and adapts the
 * baseline. Returns the probability of `label_index`, or 0 until it is confirmed. */
float mien_finish_frame(mien_expression_state *state, const uint8_t *inputs, const float *scores, float yaw_deg,
                        float pitch_deg, float occlusion_score);

/* One step of the speech level alone. Returns the level, from 0 to 1. */
float mien_update_speech(mien_speech *speech, float mouth_opening, float step_s);

/* The root mean square of the differences. */
float mien_feature_distance(const uint8_t *first, const uint8_t *second, int32_t count);
