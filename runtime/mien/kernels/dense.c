#include "simd.h"

#include "matrix.h"

#ifdef __aarch64__
MIEN_INLINE i8x16 load_centred(const uint8_t *features)
{
    return (i8x16)(*(const u8x16 *)features - MIEN_FEATURE_CENTRE);
}

/* Products of bytes fit 16 bits, so the weights need no widening. */
MIEN_INLINE void accumulate_products(int32x4_t *sums, const int8_t *weights, ptrdiff_t stride, int8x16_t inputs)
{
    for (int32_t row = 0; row < ROW_BLOCK; row++) {
        const int8x16_t row_weights = vld1q_s8(weights + row * stride);
        sums[row] = vpadalq_s16(sums[row], vmull_s8(vget_low_s8(row_weights), vget_low_s8(inputs)));
        sums[row] = vpadalq_s16(sums[row], vmull_high_s8(row_weights, inputs));
    }
}

/* The last block of rows or of columns overlaps the one before it, so there must be ROW_BLOCK rows and 16 columns. */
MIEN_INLINE void multiply_features_neon(const int8_t *weights, ptrdiff_t row_count, const uint8_t *features,
                                        ptrdiff_t length, int32_t *restrict products)
{
    const ptrdiff_t last = length - 16;
    const i8x16 is_new = (i8x16){15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0} <= (int8_t)((length - 1) % 16);
    for (ptrdiff_t end = ROW_BLOCK; end < row_count + ROW_BLOCK; end += ROW_BLOCK) {
        const ptrdiff_t first_row = (end < row_count ? end : row_count) - ROW_BLOCK;
        const int8_t *rows = weights + first_row * length;
        int32x4_t sums[ROW_BLOCK] = {0};
#pragma GCC unroll 2
        for (ptrdiff_t column = 0; column < last; column += 16) {
            __builtin_prefetch(rows + ROW_BLOCK * (length + column)); /* the next block of rows */
            accumulate_products(sums, rows + column, length, load_centred(features + column));
        }
        accumulate_products(sums, rows + last, length, load_centred(features + last) & is_new);
        vst1q_s32(products + first_row, vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3])));
    }
}
#endif

MIEN_INLINE void multiply_features(const mien_dense *layer, const uint8_t *features, int32_t *restrict products)
{
#ifdef __aarch64__
    if (layer->output_count >= ROW_BLOCK && layer->input_count >= 16) {
        multiply_features_neon(layer->weights, layer->output_count, features, layer->input_count, products);
        return;
    }
#endif
    int16_t inputs[layer->input_count];
    for (ptrdiff_t i = 0; i < layer->input_count; i++) inputs[i] = features[i] - MIEN_FEATURE_CENTRE;
    multiply_integers(layer->weights, layer->output_count, inputs, layer->input_count, products);
}

MIEN_KERNEL void mien_apply_dense(const mien_dense *layer, const uint8_t *features, float *outputs)
{
    int32_t products[layer->output_count];
    multiply_features(layer, features, products);
    dequantize(layer, products, outputs);
}

MIEN_INLINE void apply_to_floats(const mien_dense *layer, const float *inputs, float *restrict outputs)
{
    const ptrdiff_t count = layer->output_count;
    memset(outputs, 0, count * sizeof *outputs);
    if (layer->has_float_weights) add_product(outputs, inputs, layer->weights, 0, layer->input_count, count);
    else add_product(outputs, inputs, layer->weights, 1, layer->input_count, count);
    for (ptrdiff_t k = 0; k < count; k++) outputs[k] = layer->bias[k] + layer->scales[k] * outputs[k];
}

MIEN_INLINE void apply_activation(mien_activation activation, float *values, ptrdiff_t count)
{
    if (activation == MIEN_RELU)
        for (ptrdiff_t k = 0; k < count; k++) values[k] = values[k] > 0 ? values[k] : 0;
    if (activation == MIEN_SIGMOID)
        for (ptrdiff_t k = 0; k < count; k++) values[k] = sigmoid(values[k]);
}

MIEN_KERNEL void mien_apply_mlp(const mien_mlp *mlp, const void *inputs, float *values)
{
    float *outputs = values + mlp->value_count;
    for (int32_t i = 0; i < mlp->layer_count; i++, inputs = outputs) {
        const mien_dense *layer = &mlp->layers[i];
        outputs -= layer->output_count;
        if (i == 0 && mlp->reads_features) mien_apply_dense(layer, inputs, outputs);
        else apply_to_floats(layer, inputs, outputs);
        apply_activation(mlp->activations[i], outputs, layer->output_count);
    }
}

void mien_apply_mlp_to_rows(const mien_mlp *mlp, const void *inputs, int32_t row_count, float *values)
{
    const ptrdiff_t row_bytes = mlp->layers[0].input_count * (mlp->reads_features ? 1 : sizeof(float));
    for (ptrdiff_t row = 0; row < row_count; row++)
        mien_apply_mlp(mlp, (const char *)inputs + row * row_bytes, values + row * mlp->value_count);
}
