/* Everything that is computed from a face's crop, in one call. */
#pragma once
#include "appearance.h"
#include "pool.h"
#include "pose.h"

typedef struct {
    const mien_pool *pool;
    mien_crop *crop;        /* the aligner's, or another, which is then warped too */
    int32_t feature_offset; /* into an observation's features */
} mien_extractor;

/* Distances are in crop pixels. */
typedef struct {
    /* The largest innovations that count as noise: of the centroid, as an RMS over all landmarks, and of one. */
    float centroid_noise_px, shape_noise_px, point_noise_px;
    float min_process_noise; /* the gain on a still face falls to its square root */
    /* The aligner keeps its start until the result is this far from it (RMS). The crop's sampling grid then stays
     * fixed on a still face, so that resampling adds no noise and equal frames give equal results. */
    float start_hold_px;
} mien_smoothing;

typedef struct {
    const mien_pass *pass; /* the aligner's last */
    mien_crop *crop;
    mien_stopping_criteria criteria;
    const mien_head_model *head; /* null leaves the pose NaN */
    mien_smoothing smoothing;
    uint8_t appearance_points[MIEN_APPEARANCE_POINTS];
    int32_t extractor_count;
    const mien_extractor *extractors;
    float *geometry; /* scratch for mien_extract_features */
} mien_observer;

/* Indices into a summary. Of the smoothed landmarks: box (x, y, width, height), centroid, and yaw, pitch and roll. */
enum { MIEN_BOX = 0, MIEN_CENTROID = 4, MIEN_POSE = 6, MIEN_ALIGNMENT_LOGIT = 9, MIEN_SUMMARY_SIZE };

typedef struct {
    float summary[MIEN_SUMMARY_SIZE];
    float landmarks[2 * MIEN_MAX_POINTS], smoothed_landmarks[2 * MIEN_MAX_POINTS];
    float next_start[2 * MIEN_MAX_POINTS], variances[MIEN_MAX_POINTS]; /* the state for the next frame */
    mien_appearance appearance[1]; /* an array, which CFFI passes as a pointer */
} mien_observation;

/* Observes the face at `landmarks`, for which the aligner has just filled the observer's crop. */
void mien_observe_aligned_face(const mien_observer *observer, const mien_image *image, const float *landmarks,
                               float alignment_logit, mien_observation *observation, uint8_t *features);

/* Aligns from the `previous` observation's start, shifted by (dx, dy), and observes the face there. */
void mien_observe_tracked_face(const mien_observer *observer, const mien_image *image,
                               const mien_observation *previous, float dx, float dy, mien_observation *observation,
                               uint8_t *features);
