#include "simd.h"

#include <math.h>

#include "forest.h"

static float compute_sum(const float *values, int32_t count)
{
    float sum = 0;
    for (int32_t i = 0; i < count; i++) sum += values[i];
    return sum;
}

/* Allocates `trees` among bins x conditions forests in proportion to pose weight x prior, skipping empty ones.
 * Rounding the running total makes the counts add up (Eq. 11); each row starts at another tree. */
static void allocate_trees(const mien_forest *forests, const float *pose_weights, int32_t bins, const float *prior,
                           int32_t conditions, int32_t trees, uint32_t row, mien_draw *draws)
{
    float total = 0, running = 0;
    for (int32_t bin = 0, f = 0; bin < bins; bin++)
        for (int32_t c = 0; c < conditions; c++, f++) total += forests[f].tree_count ? pose_weights[bin] * prior[c] : 0;
    if (!(total > 0 && total < INFINITY)) return;

    const uint64_t start_fraction = row * 40503u & 0xffff; /* a golden-ratio sequence, in 16 bits */
    for (int32_t bin = 0, f = 0, allocated = 0; bin < bins; bin++)
        for (int32_t c = 0; c < conditions; c++, f++) {
            if (!forests[f].tree_count) continue;
            running += pose_weights[bin] * prior[c];
            const int32_t cumulative = (int32_t)clamp_f32(running / total * trees + 0.5f, allocated, trees);
            draws[f] = (mien_draw){start_fraction * forests[f].tree_count >> 16, cumulative - allocated};
            allocated = cumulative;
        }
}

void mien_sample_trees(mien_predictor *predictor, const float *pose_weights, const float *priors)
{
    const int32_t statics = predictor->static_count, conditions = predictor->condition_count;
    const int32_t forests = statics + predictor->bin_count * conditions;
    const float one = 1;

    memset(predictor->draws, 0, (size_t)(predictor->pair_count + 1) * forests * sizeof *predictor->draws);
    allocate_trees(predictor->forests, statics > 1 ? pose_weights : &one, statics, &one, 1, predictor->static_trees, 0,
              predictor->draws);
    for (int32_t pair = 0; pair < predictor->pair_count; pair++) {
        const float *prior = priors + pair * predictor->label_count, weight = compute_sum(prior, predictor->label_count);
        allocate_trees(predictor->forests + statics, pose_weights, predictor->bin_count, conditions > 1 ? prior : &weight,
                  conditions, predictor->pair_trees, pair, predictor->draws + (pair + 1) * forests + statics);
    }
}

/* Refined scores go through a softmax; votes are only divided by their sum. */
static void normalize_scores(float *scores, int32_t labels, int32_t refined)
{
    float highest = scores[0];
    for (int32_t k = 1; k < labels; k++) highest = scores[k] > highest ? scores[k] : highest;
    for (int32_t k = 0; k < labels; k++) scores[k] = refined ? expf(scores[k] - highest) : scores[k] + 1e-6f;
    const float total = compute_sum(scores, labels);
    for (int32_t k = 0; k < labels; k++) scores[k] /= total;
}

/* Adds `sign` times the layer's outputs. */
static void add_linear(const mien_dense *linear, const uint8_t *inputs, float sign, float *scores)
{
    float outputs[MIEN_MAX_LABELS];
    mien_apply_dense(linear, inputs, outputs);
    for (int32_t k = 0; k < linear->output_count; k++) scores[k] += sign * outputs[k];
}

void mien_combine_scores(mien_predictor *predictor, const uint8_t *inputs, const uint8_t *earlier, const float *priors)
{
    const mien_predictor p = *predictor;
    const int32_t labels = p.label_count, forests = p.static_count + p.bin_count * p.condition_count;
    float *static_scores = p.scores, *pairwise = static_scores + labels, total_weight = 0;

    for (int32_t k = 0; k < labels; k++) static_scores[k] = p.sums[k] * (p.static_scale / p.static_trees), pairwise[k] = 0;
    if (p.static_linear) add_linear(p.static_linear, inputs, 1, static_scores);
    for (int32_t row = 1; row <= p.pair_count; row++, earlier += p.input_count, priors += labels) {
        int32_t tree_count = 0;
        for (int32_t f = 0; f < forests; f++) tree_count += p.draws[row * forests + f].count;
        if (!tree_count) continue;

        float scores[MIEN_MAX_LABELS] = {0};
        for (int32_t k = 0; k < labels; k++)
            scores[k] = p.static_weight * static_scores[k] + p.sums[row * labels + k] * (p.pair_scale / tree_count);
        if (p.pair_linear) {
            add_linear(p.pair_linear, inputs, 1, scores);
            add_linear(p.pair_linear, earlier, -1, scores);
            for (int32_t k = 0; k < labels; k++) scores[k] += p.pair_linear->bias[k]; /* which has just cancelled */
        }
        normalize_scores(scores, labels, p.has_refined_leaves);
        const float weight = compute_sum(priors, labels);
        for (int32_t k = 0; k < labels; k++) pairwise[k] += weight * scores[k];
        total_weight += weight;
    }
    normalize_scores(static_scores, labels, p.has_refined_leaves);
    for (int32_t k = 0; k < labels; k++) pairwise[k] = total_weight > 0 ? pairwise[k] / total_weight : static_scores[k];
    for (int32_t k = 0; k < 2 * labels; k++) p.scores[k] = logf(p.scores[k] + 1e-30f);
}

MIEN_KERNEL void mien_encode_inputs(const mien_mlp *encoder, const void *encoder_inputs, uint8_t *inputs)
{
    const int32_t count = encoder->layers[encoder->layer_count - 1].output_count;
    float values[encoder->value_count];
    mien_apply_mlp(encoder, encoder_inputs, values);
    for (ptrdiff_t k = 0; k < count; k++) inputs[k] = (int32_t)clamp_f32(values[k] + 0.5f, 0, 255);
    inputs[count] = 0;
}

void mien_predict(mien_predictor *predictor, const float *pose_weights, const uint8_t *inputs,
                  const uint8_t *earlier, const float *priors)
{
    mien_sample_trees(predictor, pose_weights, priors);
    mien_sum_leaves(predictor, inputs, earlier);
    mien_combine_scores(predictor, inputs, earlier, priors);
}
