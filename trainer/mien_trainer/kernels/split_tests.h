/* The outcomes of many candidate tests on a sample of windows, as bits that are counted 64 at a time.
 * `planes` has a row of `sample_count` values for each pixel, and `sample_count` is a multiple of 64.
 * Bit j of a test's byte i is its outcome on sample j * sample_count / 8 + i. */
#pragma once
#include <stdint.h>

/* Whether plane `taps[0]` exceeds plane `taps[1]` by more than plane `taps[2]`, which is not negative. */
void mien_evaluate_pixel_tests(const int8_t *planes, int32_t sample_count, const int32_t *taps, int32_t test_count,
                               uint8_t *bits);

/* Whether the weighted sum of 12 planes reaches the threshold times `contrast`. */
void mien_evaluate_haar_tests(const float *planes, const float *contrast, int32_t sample_count, const int32_t *taps,
                              const float *weights, const float *thresholds, int32_t test_count, uint8_t *bits);

/* counts[test][group] is the number of bits that the two share. */
void mien_count_outcomes(const uint64_t *outcomes, int32_t test_count, const uint64_t *groups, int32_t group_count,
                         int32_t word_count, int32_t *counts);
