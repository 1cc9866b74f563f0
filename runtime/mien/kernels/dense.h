/* Dense layers and multilayer perceptrons. */
#pragma once
#include <stdint.h>

#define MIEN_MAX_FEATURES 32768 /* a split addresses a feature, or its change, in 16 bits */
#define MIEN_MAX_UNITS 1024     /* outputs of one layer */
#define MIEN_FEATURE_CENTRE 128

/* outputs[k] = bias[k] + scales[k] * (the weights of output k . inputs)
 *
 * For integer inputs, `weights` is int8_t, outputs x inputs. For float inputs it is inputs x outputs, so that the sums
 * vectorise without being reordered. */
typedef struct {
    int32_t input_count, output_count;
    const void *weights;
    const float *scales, *bias;
    int32_t has_float_weights;
} mien_dense;

typedef enum { MIEN_IDENTITY, MIEN_RELU, MIEN_SIGMOID } mien_activation;

typedef struct {
    int32_t layer_count;
    const mien_dense *layers;
    const mien_activation *activations; /* one for each layer */
    int32_t value_count;                /* the sum of the layers' output counts */
    int32_t reads_features;             /* the inputs are uint8_t features, not floats */
} mien_mlp;

/* The layer's inputs are features - MIEN_FEATURE_CENTRE, which keeps the sums small, and so exact as floats. */
void mien_apply_dense(const mien_dense *layer, const uint8_t *features, float *outputs);

/* Writes the activated outputs of every layer to `values`, the last layer's first. */
void mien_apply_mlp(const mien_mlp *mlp, const void *inputs, float *values);

/* The same for `row_count` consecutive inputs. `values` is row_count x value_count. */
void mien_apply_mlp_to_rows(const mien_mlp *mlp, const void *inputs, int32_t row_count, float *values);
