#include "simd.h"

#include <math.h>

#include "pose.h"

enum { POSIT_ITERATIONS = 3 };

static float dot(const float *a, const float *b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

static void normalise(float *v)
{
    const float length = sqrtf(dot(v, v)) + 1e-20f;
    v[0] /= length, v[1] /= length, v[2] /= length;
}

/* Makes the first two rows orthonormal, moving both equally, and completes the rotation. */
static void complete_rotation(float *right, float *down, float *away)
{
    float sum[3], difference[3];
    normalise(right), normalise(down);
    for (int32_t k = 0; k < 3; k++) sum[k] = right[k] + down[k], difference[k] = right[k] - down[k];
    normalise(sum), normalise(difference);
    for (int32_t k = 0; k < 3; k++) {
        right[k] = (sum[k] + difference[k]) * 0.70710678f;
        down[k] = (sum[k] - difference[k]) * 0.70710678f;
    }
    for (int32_t k = 0; k < 3; k++)
        away[k] = right[(k + 1) % 3] * down[(k + 2) % 3] - right[(k + 2) % 3] * down[(k + 1) % 3];
}

/* The camera is taken to look straight at the head, so that pose does not depend on the position in the frame. */
void mien_estimate_pose(const mien_head_model *head, const float *landmarks, float *angles)
{
    float rotation[9] = {0}; /* from head to camera, both with x right, y down and z away */
    float *right = rotation, *down = rotation + 3, *away = rotation + 6, x0 = 0, y0 = 0;
    for (int32_t i = 0; i < head->count; i++)
        x0 += landmarks[2 * head->indices[i]], y0 += landmarks[2 * head->indices[i] + 1];
    x0 /= head->count, y0 /= head->count;

    for (int32_t iteration = 0; iteration < POSIT_ITERATIONS; iteration++) {
        float rows[6] = {0};
        for (int32_t i = 0; i < head->count; i++) {
            /* Undo the perspective that the last iteration's rotation implies. */
            const float *point = landmarks + 2 * head->indices[i], depth = 1 + dot(away, head->positions + 3 * i);
            for (int32_t k = 0; k < 3; k++) {
                rows[k] += head->inverse[k * head->count + i] * (point[0] - x0) * depth;
                rows[k + 3] += head->inverse[k * head->count + i] * (point[1] - y0) * depth;
            }
        }
        memcpy(rotation, rows, sizeof rows);
        complete_rotation(right, down, away);
    }
    const float degrees = 180 / M_PI;
    angles[0] = degrees * atan2f(away[0], sqrtf(away[1] * away[1] + away[2] * away[2]));
    angles[1] = degrees * atan2f(-away[1], away[2]) * head->pitch_gain;
    angles[2] = degrees * atan2f(down[0], right[0]);
}

static ptrdiff_t get_cell_index(double angle_deg, double step_deg, int32_t cell_count)
{
    const double position = (isnan(angle_deg) ? 0 : angle_deg / step_deg) + cell_count / 2.0;
    return position >= cell_count ? cell_count - 1 : position > 0 ? (ptrdiff_t)position : 0;
}

const float *mien_get_pose_weights(const mien_pose_bins *bins, double yaw_deg, double pitch_deg)
{
    const ptrdiff_t yaw_index = get_cell_index(yaw_deg, bins->step_deg, bins->yaw_count);
    const ptrdiff_t pitch_index = get_cell_index(pitch_deg, bins->step_deg, bins->pitch_count);
    return bins->table + (yaw_index * bins->pitch_count + pitch_index) * bins->bin_count;
}
