/* Matrix products that vectorise on NEON and x86 without reordering any float sum. */
#pragma once
#include "dense.h"
#include "simd.h"

enum { ROW_BLOCK = 4 }; /* rows processed together, so that they share their loads and stores */

MIEN_INLINE void multiply_row_block(const int8_t *weights, int32_t row_count, const int16_t *inputs, ptrdiff_t length,
                                    int32_t *restrict products)
{
    int32_t sums[ROW_BLOCK] = {0};
    MIEN_EACH_LANE(i, length)
        for (int32_t row = 0; row < row_count; row++) sums[row] += (int16_t)weights[row * length + i] * inputs[i];
    for (int32_t row = 0; row < row_count; row++) products[row] = sums[row];
}

#ifdef MIEN_AVX2
#define MIEN_EVERY_SECOND(k) \
    k, k + 2, k + 4, k + 6, k + 8, k + 10, k + 12, k + 14, \
    k + 16, k + 18, k + 20, k + 22, k + 24, k + 26, k + 28, k + 30

/* Widening bytes is slow on x86, so shifts separate 32 weights into the even and the odd ones. The last block of rows
 * or of columns overlaps the one before it, so there must be ROW_BLOCK rows and 32 columns. */
MIEN_AVX2 static inline void multiply_integers_avx2(const int8_t *weights, ptrdiff_t row_count, const int16_t *inputs,
                                                    ptrdiff_t length, int32_t *restrict products)
{
    const ptrdiff_t block_count = (length + 31) / 32, last = length - 32;
    __m256i even[block_count], odd[block_count];
    for (ptrdiff_t block = 0; block < block_count; block++) {
        const ptrdiff_t column = 32 * block < last ? 32 * block : last;
        const i16x16 low = *(const i16x16 *)(inputs + column), high = *(const i16x16 *)(inputs + column + 16);
        const i16x16 fresh = (i16x16){MIEN_EVERY_SECOND(0)} - (int16_t)(32 * block - column); /* < 0 in the overlap */
        even[block] = (__m256i)(__builtin_shufflevector(low, high, MIEN_EVERY_SECOND(0)) & (fresh >= 0));
        odd[block] = (__m256i)(__builtin_shufflevector(low, high, MIEN_EVERY_SECOND(1)) & (fresh + 1 >= 0));
    }
    for (ptrdiff_t end = ROW_BLOCK; end < row_count + ROW_BLOCK; end += ROW_BLOCK) {
        const ptrdiff_t first_row = (end < row_count ? end : row_count) - ROW_BLOCK;
        __m256i sums[ROW_BLOCK] = {0};
        for (ptrdiff_t block = 0; block < block_count; block++) {
            const int8_t *start = weights + first_row * length + (32 * block < last ? 32 * block : last);
            prefetch(weights + end * length + block * ROW_BLOCK * 32, ROW_BLOCK * 32); /* the next block of rows */
            for (int32_t row = 0; row < ROW_BLOCK; row++) {
                const __m256i pairs = _mm256_loadu_si256((const __m256i *)(start + row * length));
                const __m256i low = _mm256_srai_epi16(_mm256_slli_epi16(pairs, 8), 8);
                sums[row] = _mm256_add_epi32(sums[row], _mm256_madd_epi16(low, even[block]));
                sums[row] = _mm256_add_epi32(sums[row], _mm256_madd_epi16(_mm256_srai_epi16(pairs, 8), odd[block]));
            }
        }
        const __m256i halves =
            _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3]));
        _mm_storeu_si128((__m128i *)(products + first_row),
                         _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
    }
}
#endif

/* products = weights (row_count x length) x inputs */
MIEN_INLINE void multiply_integers(const int8_t *weights, ptrdiff_t row_count, const int16_t *inputs, ptrdiff_t length,
                                   int32_t *restrict products)
{
#ifdef MIEN_AVX2
    if (has_avx2() && row_count >= ROW_BLOCK && length >= 32) {
        multiply_integers_avx2(weights, row_count, inputs, length, products);
        return;
    }
#endif
    ptrdiff_t row = 0;
    for (; row + ROW_BLOCK <= row_count; row += ROW_BLOCK)
        multiply_row_block(weights + row * length, ROW_BLOCK, inputs, length, products + row);
    for (; row < row_count; row++) multiply_row_block(weights + row * length, 1, inputs, length, products + row);
}

MIEN_INLINE void add_row_block(float *restrict sums, const float *vector, const void *matrix, int is_int8,
                               const int32_t *rows, int32_t row_count, ptrdiff_t column_count)
{
    for (ptrdiff_t k = 0; k < column_count; k++)
        for (int32_t i = 0; i < row_count; i++) {
            const ptrdiff_t index = rows[i] * column_count + k;
            sums[k] += vector[rows[i]] * (is_int8 ? ((const int8_t *)matrix)[index] : ((const float *)matrix)[index]);
        }
}

/* sums += vector x matrix (row_count x column_count, of int8_t or float; `is_int8` must be a constant). The rows of
 * zero elements, which are most after a ReLU, are not read. */
MIEN_INLINE void add_product(float *restrict sums, const float *vector, const void *matrix, int is_int8,
                             ptrdiff_t row_count, ptrdiff_t column_count)
{
    int32_t rows[row_count + 1], count = 0, i = 0;
    for (int32_t row = 0; row < row_count; row++) rows[count] = row, count += vector[row] != 0;
    for (; i + ROW_BLOCK <= count; i += ROW_BLOCK)
        add_row_block(sums, vector, matrix, is_int8, rows + i, ROW_BLOCK, column_count);
    for (; i < count; i++) add_row_block(sums, vector, matrix, is_int8, rows + i, 1, column_count);
}

MIEN_INLINE void prefetch_layer(const mien_dense *layer)
{
    const ptrdiff_t weight_size = layer->has_float_weights ? sizeof(float) : 1;
    prefetch(layer->weights, weight_size * layer->output_count * layer->input_count);
    prefetch(layer->scales, layer->output_count * sizeof(float));
    prefetch(layer->bias, layer->output_count * sizeof(float));
}

/* outputs = bias + scales x products */
MIEN_INLINE void dequantize(const mien_dense *layer, const int32_t *products, float *restrict outputs)
{
    for (ptrdiff_t k = 0; k < layer->output_count; k++) outputs[k] = layer->bias[k] + layer->scales[k] * products[k];
}

/* Returns the first output of `network`. */
MIEN_INLINE float apply_scalar_mlp(const mien_mlp *network, const float *inputs)
{
    float values[network->value_count];
    mien_apply_mlp(network, inputs, values);
    return values[0];
}

/* exp(x) to about 2e-7 relative, for |x| <= 80. Unlike expf, it vectorises and gives the same bits on every platform. */
MIEN_INLINE float approximate_exp(float x)
{
    const int32_t exponent = (int32_t)(x * 1.44269504f + 127.5f);
    const float whole = exponent - 127, rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    const union { int32_t bits; float value; } power_of_two = {exponent << 23};
    const float tail = 1 / 6.f + rest * (1 / 24.f + rest * (1 / 120.f + rest * (1 / 720.f)));
    return power_of_two.value * (1 + rest * (1 + rest * (0.5f + rest * tail)));
}

MIEN_INLINE float sigmoid(float logit) { return 1 / (1 + approximate_exp(-clamp_f32(logit, -80, 80))); }
