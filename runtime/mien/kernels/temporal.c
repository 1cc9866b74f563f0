#include "simd.h"

#include <math.h>

#include "matrix.h"
#include "temporal.h"

enum { EYES_OCCLUDED = 1, MOUTH_OCCLUDED = 2 };
static const float SPEECH_MEMORY_S = 0.6f;
static const float SPEECH_DEAD_BAND = 0.012f;      /* landmark noise, in eye distances */
static const float SPEECH_HALF_SATURATION = 0.04f; /* the rise and fall at which the level is 0.5 */
static const float SWITCH_MARGIN = 0.223f;         /* a label must be 1.25 times as likely as the current one to replace it */
static const float MIN_CONFIRMING_ODDS = 3;        /* lower odds count against a label, however long it lasts */
static const float FIRST_FRAME_WEIGHT_S = 0.3f;    /* keeps a slow onset from becoming the baseline of a new track */

static float compute_decay(float step_s, float time_constant_s)
{
    return step_s < 80 * time_constant_s ? approximate_exp(-step_s / time_constant_s) : 0;
}

static float compute_distance(const float *landmarks, int32_t first, int32_t second)
{
    const float dx = landmarks[2 * first] - landmarks[2 * second];
    const float dy = landmarks[2 * first + 1] - landmarks[2 * second + 1];
    return sqrtf(dx * dx + dy * dy);
}

float mien_compute_mouth_opening(const float *landmarks)
{
    const float eye_distance = (compute_distance(landmarks, 36, 42) + compute_distance(landmarks, 39, 45)) / 2;
    return eye_distance > 0 ? compute_distance(landmarks, 62, 66) / eye_distance : 0;
}

/* An expression opens or closes the mouth once; only speech keeps doing both. */
float mien_update_speech(mien_speech *speech, float mouth_opening, float step_s)
{
    const float opening = clamp_f32(speech->opening, mouth_opening - SPEECH_DEAD_BAND, mouth_opening + SPEECH_DEAD_BAND);
    const float change = opening - speech->opening, decay = compute_decay(step_s, SPEECH_MEMORY_S);
    speech->opening = opening;
    speech->rise = decay * speech->rise + (change > 0 ? change : 0);
    speech->fall = decay * speech->fall - (change < 0 ? change : 0);
    const float oscillation = speech->rise < speech->fall ? speech->rise : speech->fall;
    return speech->level = oscillation / (oscillation + SPEECH_HALF_SATURATION);
}

MIEN_KERNEL void mien_begin_frame(mien_expression_state *state, uint8_t *inputs, double time_s, int32_t occlusion_mask,
                                  float mouth_opening)
{
    const int32_t is_first = state->label_index < 0, input_count = state->input_count;
    state->step_s = is_first || time_s < state->time_s ? 0 : (float)(time_s - state->time_s);
    state->time_s = time_s, state->occlusion_mask = occlusion_mask;
    if (is_first) memset(state->evidence_s, 0, sizeof state->evidence_s);
    if (is_first || occlusion_mask & MOUTH_OCCLUDED) state->speech = (mien_speech){.opening = mouth_opening};
    mien_update_speech(&state->speech, mouth_opening, state->step_s);
    if (state->has_speech_input) inputs[input_count - 1] = (int32_t)(255 * state->speech.level + 0.5f);
    if (!state->pair_inputs) return;

    const mien_baseline *baseline = &state->baselines[occlusion_mask];
    const float *means = baseline->inputs;
    uint8_t *restrict pair_inputs = state->pair_inputs;
    for (ptrdiff_t i = 0; i < input_count; i++) pair_inputs[i] = (int32_t)(means[i] + 0.5f);
    if (state->has_speech_input) pair_inputs[input_count - 1] = 0;
    memcpy(state->pair_prior, baseline->prior, state->label_count * sizeof(float));
}

static int32_t find_highest(const float *scores, int32_t count)
{
    int32_t best = 0;
    for (int32_t k = 1; k < count; k++) best = scores[k] > scores[best] ? k : best;
    return best;
}

/* Returns the index of the highest score. */
static int32_t compute_softmax(const float *scores, int32_t count, float *probabilities)
{
    const int32_t best = find_highest(scores, count);
    float total = 0;
    for (int32_t k = 0; k < count; k++)
        total += probabilities[k] = approximate_exp(clamp_f32(scores[k] - scores[best], -80, 0));
    for (int32_t k = 0; k < count; k++) probabilities[k] /= total;
    return best;
}

/* A frame that is clearly less neutral than the baseline gets no weight, so a held expression is never absorbed. */
MIEN_INLINE void adapt_baseline(mien_expression_state *state, const uint8_t *inputs, const float *static_scores,
                                float neutral_probability, float yaw_deg, float pitch_deg, float quality)
{
    mien_baseline *baseline = &state->baselines[state->occlusion_mask];
    const float threshold = clamp_f32(0.8f * baseline->neutral_probability, 0, 0.5f);
    const float excess = clamp_f32((neutral_probability - threshold) / (1 - threshold), 0, 1) * quality;
    const float weight_s = (baseline->weight_s ? state->step_s : FIRST_FRAME_WEIGHT_S) * excess * excess + 1e-12f;
    baseline->weight_s = baseline->weight_s * compute_decay(weight_s, state->parameters.baseline_memory_s) + weight_s;

    const float gain = weight_s / baseline->weight_s;
    float *restrict means = baseline->inputs;
    for (ptrdiff_t i = 0, count = state->input_count; i < count; i++) means[i] += gain * (inputs[i] - means[i]);
    baseline->neutral_probability += gain * (neutral_probability - baseline->neutral_probability);
    baseline->yaw_deg += gain * (yaw_deg - baseline->yaw_deg);
    baseline->pitch_deg += gain * (pitch_deg - baseline->pitch_deg);
    for (int32_t k = 0; k < state->label_count && !baseline->is_calibrated; k++)
        baseline->prior[k] += gain * (approximate_exp(static_scores[k]) - baseline->prior[k]);
}

/* A cumulative sum test (Page, 1954): a clear label is confirmed at once, and a doubtful one only if it persists.
 * It reads unsmoothed probabilities, since smoothed ones still favour a label after the face has left it. */
static void accumulate_evidence(mien_expression_state *state, const float *frame_probabilities)
{
    const float threshold_s = state->parameters.confirmation_evidence_s;
    for (int32_t k = 0; k < state->label_count; k++) {
        const float probability = clamp_f32(frame_probabilities[k], 1e-6f, 1 - 1e-6f);
        const float log_ratio = logf(probability / (1 - probability) / MIN_CONFIRMING_ODDS);
        state->evidence_s[k] = clamp_f32(state->evidence_s[k] + state->step_s * log_ratio, 0, threshold_s);
    }
    state->is_label_confirmed = state->evidence_s[state->label_index] >= threshold_s;
}

MIEN_KERNEL float mien_finish_frame(mien_expression_state *state, const uint8_t *inputs, const float *scores,
                                    float yaw_deg, float pitch_deg, float occlusion_score)
{
    const mien_filter_parameters *parameters = &state->parameters;
    const mien_baseline *baseline = &state->baselines[state->occlusion_mask];
    const int32_t labels = state->label_count, neutral = state->neutral_index;
    if (isnan(yaw_deg)) yaw_deg = pitch_deg = 0; /* the aligner has no head model */

    const float yaw_gate = parameters->turn_gate_per_deg * (yaw_deg - baseline->yaw_deg);
    const float pitch_gate = parameters->turn_gate_per_deg * (pitch_deg - baseline->pitch_deg);
    const float occlusion_gate = parameters->occlusion_gate * occlusion_score;
    const float gate = yaw_gate * yaw_gate + pitch_gate * pitch_gate + occlusion_gate * occlusion_gate;
    const float pairwise_weight = 1 / (1 + gate);
    const float decay = state->label_index < 0 ? 0 : compute_decay(state->step_s, parameters->smoothing_s);

    /* With only the eyes masked, the mouth is still reliable. */
    const float unreliability = state->occlusion_mask == EYES_OCCLUDED ? 0 : occlusion_score * occlusion_score;
    const float occlusion_bias = parameters->occlusion_bias * unreliability;
    float static_scores[MIEN_MAX_LABELS], frame_scores[MIEN_MAX_LABELS], frame_probabilities[MIEN_MAX_LABELS];
    for (int32_t k = 0; k < labels; k++) static_scores[k] = scores[k] + state->offsets[k] + (k == neutral) * occlusion_bias;
    if (state->label_index < 0) state->label_index = find_highest(static_scores, labels);

    /* An expression that the baseline has too shows no change, so the bias would end it. */
    const int32_t is_in_baseline = state->adapts_baseline && state->label_index != neutral &&
                                   baseline->prior[state->label_index] >= baseline->prior[neutral];
    const float neutral_bias = (is_in_baseline ? 0 : parameters->neutral_bias) + parameters->speech_bias * state->speech.level;
    for (int32_t k = 0; k < labels; k++) {
        const float pairwise_score = scores[labels + k] + state->offsets[labels + k] + (k == neutral) * occlusion_bias;
        frame_scores[k] = static_scores[k] + pairwise_weight * (pairwise_score - static_scores[k]);
        if (k == neutral) frame_scores[k] += neutral_bias;
        state->scores[k] = frame_scores[k] + decay * (state->scores[k] - frame_scores[k]);
    }
    const int32_t best = compute_softmax(state->scores, labels, state->probabilities);
    if (state->scores[best] - state->scores[state->label_index] > SWITCH_MARGIN) state->label_index = best;

    compute_softmax(frame_scores, labels, frame_probabilities);
    accumulate_evidence(state, frame_probabilities);
    if (state->adapts_baseline) {
        /* A detected occlusion is masked, but blur or an undetected one corrupts the whole frame. */
        const float quality = state->occlusion_mask ? 1 : 1.01f - occlusion_score;
        adapt_baseline(state, inputs, scores, frame_probabilities[neutral], yaw_deg, pitch_deg, quality);
    }
    return state->is_label_confirmed ? state->probabilities[state->label_index] : 0;
}

MIEN_KERNEL float mien_feature_distance(const uint8_t *first, const uint8_t *second, int32_t count)
{
    int32_t sum_of_squares = 0; /* does not overflow with MIEN_MAX_FEATURES */
    for (ptrdiff_t i = 0; i < count; i++) {
        const int16_t difference = first[i] - second[i];
        sum_of_squares += difference * difference;
    }
    return sqrtf((float)sum_of_squares / count);
}
