#include "simd.h"

#include <math.h>

#include "forest.h"
#include "grow.h"

enum {
    LANE_COUNT = MIEN_MAX_THRESHOLDS,
    MAX_ATTEMPTS = 4,
    PREFETCH_DISTANCE = 2,
    PREFETCH_COUNT = 24,
    FULL_VOTE = 127
};
static const float MAX_PURE_IMPURITY = 0.25f; /* one example on the wrong side costs at least 1 */

MIEN_VECTOR(i16x16, int16_t, 16);

typedef struct {
    int32_t input, threshold;
    float impurity;
} split_candidate;

/* Random numbers are hashes of a counter, so they vectorise, and a later one can be computed for prefetching. */
MIEN_INLINE uint32_t hash_counter(uint32_t x)
{
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

MIEN_INLINE int32_t scale_to_range(uint32_t random, int32_t limit) { return (uint64_t)random * limit >> 32; }

/* x log2 x of a count, by the series for atanh: libm's logarithm would not vectorise. */
MIEN_INLINE float compute_x_log_x(float x)
{
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    const float exponent = (bits >> 23) - 127;
    bits = (bits & 0x7fffff) | 0x3f800000;
    float mantissa;
    memcpy(&mantissa, &bits, sizeof bits);
    const float t = (mantissa - 1) / (mantissa + 1), u = t * t;
    return x * (exponent + 2.88539f * t * (1 + u * (1 / 3.f + u * (1 / 5.f + u * (1 / 7.f + u * (1 / 9.f))))));
}

/* All the thresholds of a feature are tried at once, one in each lane. */
MIEN_INLINE void compute_impurities(const int16_t *values, const int32_t *ends, int32_t runs, const int16_t *thresholds,
                                    const int32_t entropy, float *restrict impurities)
{
    const i16x16 first = *(const i16x16 *)thresholds, second = *(const i16x16 *)(thresholds + 16);
    float right[LANE_COUNT] = {0}, right_terms[LANE_COUNT] = {0}, left_terms[LANE_COUNT] = {0};
    for (int32_t run = 0, begin = 0; run < runs; begin = ends[run++]) {
        i16x16 counts[2] = {{0}, {0}};
        for (int32_t i = begin; i < ends[run]; i++) {
            counts[0] -= (first - values[i]) >> 15;
            counts[1] -= (second - values[i]) >> 15;
        }
        int16_t above[LANE_COUNT];
        memcpy(above, counts, sizeof above);
        const float size = ends[run] - begin;
        for (int32_t k = 0; k < LANE_COUNT; k++) {
            const float r = above[k], l = size - r;
            right[k] += r;
            right_terms[k] += entropy ? compute_x_log_x(r) : r * r;
            left_terms[k] += entropy ? compute_x_log_x(l) : l * l;
        }
    }
    const float total = ends[runs - 1];
    for (int32_t k = 0; k < LANE_COUNT; k++) {
        const float r = right[k], l = total - r;
        const float impurity = entropy ? compute_x_log_x(r) - right_terms[k] + compute_x_log_x(l) - left_terms[k]
                                       : total - (right_terms[k] * l + left_terms[k] * r) / (r * l);
        impurities[k] = r * l > 0 ? impurity : INFINITY;
    }
}

MIEN_KERNEL void mien_compute_impurities(const int16_t *values, const int32_t *ends, int32_t runs,
                                         const int16_t *thresholds, int32_t entropy, float *impurities)
{
    if (entropy) compute_impurities(values, ends, runs, thresholds, 1, impurities);
    else compute_impurities(values, ends, runs, thresholds, 0, impurities);
}

MIEN_INLINE const uint8_t *get_column(const mien_grower *grower, int32_t input)
{
    const int32_t feature = input < grower->feature_count ? input : input - grower->feature_count;
    return grower->columns + (ptrdiff_t)feature * grower->frame_count;
}

MIEN_INLINE void gather_inputs(const mien_grower *grower, int32_t input, const mien_example *examples, int32_t count,
                               int16_t *restrict values)
{
    const uint8_t *column = get_column(grower, input);
    if (input < grower->feature_count)
        for (int32_t i = 0; i < count; i++) values[i] = column[examples[i].current];
    else
        for (int32_t i = 0; i < count; i++) values[i] = column[examples[i].current] - column[examples[i].earlier];
}

/* Returns the template of a node's candidate. The count wraps around, so that a node can start anywhere. */
MIEN_INLINE const mien_template *get_template(const mien_grower *grower, int32_t index, int32_t candidates)
{
    const mien_template *template = grower->templates;
    while (index >= candidates) index -= candidates;
    for (; index >= template->candidates; template++) index -= template->candidates;
    return template;
}

MIEN_INLINE int32_t sample_input(const mien_template *template, uint32_t seed, int32_t index)
{
    return template->first + scale_to_range(hash_counter(seed + index), template->count);
}

/* Returns the candidate of least impurity. Ties go to the first, so the starting template is random. */
MIEN_INLINE split_candidate find_best_split(const mien_grower *grower, const mien_example *examples,
                                            const int32_t *ends, int32_t runs, uint32_t seed, int16_t *values)
{
    const int32_t count = ends[runs - 1];
    int32_t candidates = 0;
    for (int32_t t = 0; t < grower->template_count; t++) candidates += grower->templates[t].candidates;
    const int32_t start = scale_to_range(hash_counter(~seed), candidates);

    split_candidate best = {.impurity = INFINITY};
    for (int32_t index = start; index < start + candidates && best.impurity > MAX_PURE_IMPURITY; index++) {
        const int32_t prefetched_input =
            sample_input(get_template(grower, index + PREFETCH_DISTANCE, candidates), seed, index + PREFETCH_DISTANCE);
        for (int32_t i = 0; i < min_i32(count, PREFETCH_COUNT); i++)
            __builtin_prefetch(get_column(grower, prefetched_input) + examples[i].current);

        const mien_template *template = get_template(grower, index, candidates);
        const int32_t input = sample_input(template, seed, index);
        gather_inputs(grower, input, examples, count, values);

        int16_t thresholds[LANE_COUNT];
        const uint32_t stream = hash_counter(seed - index - 1), span = template->high - template->low;
        for (int32_t k = 0; k < LANE_COUNT; k++)
            thresholds[k] =
                template->low + ((hash_counter(stream + min_i32(k, grower->threshold_count - 1)) >> 16) * span >> 16);

        float impurities[LANE_COUNT];
        mien_compute_impurities(values, ends, runs, thresholds, grower->entropy, impurities);
        int32_t is_improved = 0;
        for (int32_t k = 0; k < LANE_COUNT; k++) is_improved |= impurities[k] < best.impurity;
        for (int32_t k = 0; is_improved && k < LANE_COUNT; k++)
            if (impurities[k] < best.impurity) best = (split_candidate){input, thresholds[k], impurities[k]};
    }
    return best;
}

MIEN_INLINE int32_t find_runs(const mien_example *examples, int32_t count, int32_t *ends)
{
    int32_t runs = 0;
    for (int32_t i = 1; i <= count; i++)
        if (i == count || examples[i].label != examples[i - 1].label) ends[runs++] = i;
    return runs;
}

/* Stable, so both sides stay in order of label. Returns the size of the left one. */
MIEN_INLINE int32_t partition_examples(mien_example *examples, int32_t count, const int16_t *values, int32_t threshold,
                                       mien_example *partition_buffer)
{
    int32_t left = 0, right = 0;
    for (int32_t i = 0; i < count; i++) {
        const int32_t goes_right = values[i] > threshold;
        examples[left] = partition_buffer[right] = examples[i];
        left += !goes_right, right += goes_right;
    }
    memcpy(examples + left, partition_buffer, right * sizeof *partition_buffer);
    return left;
}

/* The paper recurses; a queue visits the same nodes in the level order that a forest stores. The nodes of a level
 * sample the same candidates, whose columns then stay in the cache. No path has two of them, so a tree's output for
 * any face is distributed just as if each had sampled separately. */
MIEN_KERNEL int32_t mien_grow_tree(const mien_grower *grower, mien_example *examples, int32_t count, uint32_t seed,
                                   const mien_tree_buffers *tree)
{
    int32_t split_count = 0, queue_length = 1, ends[MIEN_MAX_LABELS];
    int8_t *leaf = tree->leaves;
    tree->queue[0] = (mien_pending_node){.end = count};
    for (int32_t next = 0; next < queue_length; next++) {
        const mien_pending_node node = tree->queue[next];
        mien_example *node_examples = examples + node.begin;
        const int32_t size = node.end - node.begin, runs = find_runs(node_examples, size, ends);

        split_candidate best = {.impurity = INFINITY};
        if (runs > 1 && node.depth < grower->max_depth)
            for (int32_t attempt = 0; attempt < MAX_ATTEMPTS && best.impurity == INFINITY; attempt++)
                best = find_best_split(grower, node_examples, ends, runs,
                                       hash_counter(seed + hash_counter(node.depth * MAX_ATTEMPTS + attempt)),
                                       tree->values);

        if (best.impurity == INFINITY) {
            memset(leaf, 0, grower->label_count);
            for (int32_t run = 0, begin = 0; run < runs; begin = ends[run++])
                leaf[node_examples[begin].label] = (FULL_VOTE * (ends[run] - begin) + size / 2) / size;
            leaf += grower->label_count;
            if (next) tree->splits[3 * node.parent + 2] |= node.leaf_flag;
            continue;
        }
        gather_inputs(grower, best.input, node_examples, size, tree->values);
        const int32_t middle =
            node.begin + partition_examples(node_examples, size, tree->values, best.threshold, tree->partition_buffer);
        tree->queue[queue_length++] = (mien_pending_node){node.begin, middle, node.depth + 1, split_count, 1};
        tree->queue[queue_length++] = (mien_pending_node){middle, node.end, node.depth + 1, split_count, 2};
        int32_t *split = tree->splits + 3 * split_count++;
        split[0] = best.input, split[1] = best.threshold, split[2] = 0;
    }
    return split_count;
}
