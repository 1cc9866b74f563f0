#include "simd.h"

#include "split_tests.h"

enum { HAAR_TAPS = 12 };

MIEN_KERNEL void mien_evaluate_pixel_tests(const int8_t *restrict planes, int32_t sample_count, const int32_t *taps,
                                           int32_t test_count, uint8_t *restrict bits)
{
    const size_t byte_count = sample_count / 8;
    for (int32_t test = 0; test < test_count; test++, taps += 3, bits += byte_count) {
        const int8_t *first = planes + (size_t)taps[0] * sample_count,
                     *second = planes + (size_t)taps[1] * sample_count;
        const int8_t *threshold = planes + (size_t)taps[2] * sample_count;
        for (size_t i = 0; i < byte_count; i++) {
            uint8_t byte = 0;
            for (size_t bit = 0; bit < 8; bit++) {
                const int8_t a = first[bit * byte_count + i], b = second[bit * byte_count + i];
                const uint8_t excess = (a > b ? a : b) - b;
                byte |= excess > (uint8_t)threshold[bit * byte_count + i] ? 1 << bit : 0;
            }
            bits[i] = byte;
        }
    }
}

MIEN_KERNEL void mien_evaluate_haar_tests(const float *restrict planes, const float *restrict contrast,
                                          int32_t sample_count, const int32_t *taps, const float *weights,
                                          const float *thresholds, int32_t test_count, uint8_t *restrict bits)
{
    const size_t byte_count = sample_count / 8;
    memset(bits, 0, test_count * byte_count);
    for (int32_t test = 0; test < test_count; test++, taps += HAAR_TAPS, weights += HAAR_TAPS, bits += byte_count)
        for (size_t bit = 0; bit < 8; bit++)
            for (size_t i = 0; i < byte_count; i++) {
                float value = 0;
                for (int32_t tap = 0; tap < HAAR_TAPS; tap++)
                    value += weights[tap] * planes[(size_t)taps[tap] * sample_count + bit * byte_count + i];
                bits[i] |= (value >= thresholds[test] * contrast[bit * byte_count + i]) << bit;
            }
}

MIEN_KERNEL void mien_count_outcomes(const uint64_t *outcomes, int32_t test_count, const uint64_t *groups,
                                     int32_t group_count, int32_t word_count, int32_t *counts)
{
    for (int32_t test = 0; test < test_count; test++, outcomes += word_count)
        for (int32_t group = 0; group < group_count; group++) {
            int32_t count = 0;
#pragma GCC unroll 4
            for (int32_t i = 0; i < word_count; i++)
                count += __builtin_popcountll(outcomes[i] & groups[group * word_count + i]);
            *counts++ = count;
        }
}
