#include "simd.h"

#include "appearance.h"
#include "matrix.h"

enum { POINTS = MIEN_APPEARANCE_POINTS, GROUPS = 8 };

MIEN_KERNEL void mien_extract_appearance(const mien_crop *crop, const uint8_t *points,
                                         mien_appearance *appearance)
{
    float anchors[2 * POINTS];
    mien_compute_descriptors(crop, points, POINTS, min_i32(3 * crop->size / 32, 16), appearance->descriptors[0], anchors);
    int32_t totals[MIEN_DESCRIPTOR] = {0}, total = 1;
    for (int32_t i = 0; i < POINTS; i++) {
        const int16_t *descriptor = appearance->descriptors[i];
        int32_t sum = 0, squares = 0;
        MIEN_EACH_LANE(k, MIEN_DESCRIPTOR) sum += descriptor[k], squares += descriptor[k] * descriptor[k];
        appearance->sums[i] = sum;
        appearance->variances[i] = MIEN_DESCRIPTOR * squares - sum * sum + 1;
        MIEN_EACH_LANE(k, MIEN_DESCRIPTOR) totals[k] += descriptor[k];
        total += sum;
    }
    for (int32_t k = 0; k < MIEN_DIRECTIONS; k++)
        appearance->directions[k] = (float)(totals[k] + totals[k + 8] + totals[k + 16] + totals[k + 24]) / total;
}

MIEN_KERNEL void mien_compute_match_features(const mien_appearance *first, const mien_appearance *second,
                                             float *features)
{
    float distances[POINTS], first_variance = 0, second_variance = 0;
    for (int32_t i = 0; i < POINTS; i++) {
        int32_t product = 0;
        MIEN_EACH_LANE(k, MIEN_DESCRIPTOR) product += first->descriptors[i][k] * second->descriptors[i][k];
        distances[i] = MIEN_DESCRIPTOR * product;
        first_variance += first->variances[i], second_variance += second->variances[i];
    }
    for (int32_t i = 0; i < POINTS; i++) {
        const float covariance = distances[i] - first->sums[i] * second->sums[i];
        const float correlation = covariance / __builtin_sqrtf(first->variances[i] * second->variances[i]);
        distances[i] = __builtin_sqrtf(clamp_f32(1 - correlation, 0, 2));
    }

    /* Ranking by counting has no branches, and vectorises. */
    memset(features, 0, MIEN_MATCH_FEATURES * sizeof *features);
    for (int32_t i = 0; i < POINTS; i++) {
        int32_t rank = 0;
        MIEN_EACH_LANE(k, POINTS) rank += (distances[k] < distances[i]) | ((distances[k] == distances[i]) & (k < i));
        features[rank * GROUPS / POINTS] += distances[i] * GROUPS / POINTS;
    }
    features[GROUPS] = __builtin_fabsf(first_variance - second_variance) / (first_variance + second_variance);
    for (int32_t k = 0; k < MIEN_DIRECTIONS; k++)
        features[GROUPS + 1] += __builtin_fabsf(first->directions[k] - second->directions[k]);
}

float mien_compute_match_logit(const mien_mlp *network, const mien_appearance *first, const mien_appearance *second)
{
    float features[MIEN_MATCH_FEATURES];
    mien_compute_match_features(first, second, features);
    return apply_scalar_mlp(network, features);
}
