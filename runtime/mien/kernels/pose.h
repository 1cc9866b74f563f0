/* Head pose from landmarks. */
#pragma once
#include <stdint.h>

typedef struct {
    int32_t count;
    const int32_t *indices; /* of the rigid landmarks */
    const float *positions; /* count x 3, centred, in units of the distance from the camera */
    const float *inverse;   /* 3 x count: the pseudo-inverse of `positions` */
    float pitch_gain;
} mien_head_model;

/* POSIT. Writes yaw, pitch and roll in degrees. */
void mien_estimate_pose(const mien_head_model *head, const float *landmarks, float *angles);

typedef struct {
    int32_t yaw_count, pitch_count, bin_count;
    double step_deg;
    const float *table; /* yaws x pitches x bins, with the frontal pose in the middle */
} mien_pose_bins;

/* Returns the bins' weights in the nearest cell of the table. A NaN angle counts as 0. */
const float *mien_get_pose_weights(const mien_pose_bins *bins, double yaw_deg, double pitch_deg);
