// Categorical and Gaussian policies, as networks/distributions.py and training/objectives.py define them.
// A sample's logits, or means, are the first `actions` of its `outputs`.
#include "vectors.h"

static const float HALF_LOG_TAU = 0.9189385332046727;

// Log-probabilities are `logit - top - log_sum`, in that order, since the logits may be large.
typedef struct { float top, sum, log_sum; } Softmax;

INLINE Softmax softmax(const float *logits, Size actions, float *weights) {
    float top = logits[0], sum = 0;
    for (Size i = 1; i < actions; i++) top = logits[i] > top ? logits[i] : top;
    for (Size i = 0; i < actions; i++) {
        float weight = expf(logits[i] - top);
        sum += weight;
        if (weights) weights[i] = weight;
    }
    return (Softmax){top, sum, logf(sum)};
}

typedef struct {
    ROWS(const float) heads, noise;
    ROWS(int64_t) chosen;
    ROWS(float) log_probabilities;
    Size runs, samples, outputs, actions;
} SampleCategorical;

int sample_categorical(const SampleCategorical *s) {
    for (Size run = 0; run < s->runs; run++)
        for (Size sample = 0; sample < s->samples; sample++) {
            const float *logits = ROW(s->heads, run) + sample * s->outputs;
            const float *noise = ROW(s->noise, run) + sample * s->actions;
            Softmax all = softmax(logits, s->actions, NULL);
            Size best = 0;
            float most = -INFINITY;
            for (Size i = 0; i < s->actions; i++) {
                float score = noise[i] + (logits[i] - all.top - all.log_sum);
                best = score > most ? i : best, most = score > most ? score : most;
            }
            ROW(s->chosen, run)[sample] = best;
            ROW(s->log_probabilities, run)[sample] = logits[best] - all.top - all.log_sum;
        }
    return DONE;
}

typedef struct {
    ROWS(const float) heads, noise, log_std;
    ROWS(float) chosen, log_probabilities;
    Size runs, samples, outputs, actions;
} SampleGaussian;

int sample_gaussian(const SampleGaussian *s) {
    for (Size run = 0; run < s->runs; run++) {
        float *log_probabilities = ROW(s->log_probabilities, run);
        for (Size i = 0; i < s->actions; i++) {
            float log_std = ROW(s->log_std, run)[i], std = expf(log_std);
            for (Size sample = 0; sample < s->samples; sample++) {
                float mean = ROW(s->heads, run)[sample * s->outputs + i];
                float action = mean + std * ROW(s->noise, run)[sample * s->actions + i], z = (action - mean) / std;
                ROW(s->chosen, run)[sample * s->actions + i] = action;
                float earlier = i ? log_probabilities[sample] : 0;
                log_probabilities[sample] = earlier - (0.5f * z * z + log_std + HALF_LOG_TAU);
            }
        }
    }
    return DONE;
}

typedef struct { double loss, entropy, kl, clipped; } Sums;

// Adds one sample's terms, and returns the slope of its loss in its log-probability.
INLINE float objective(Sums *sums, float log_probability, float old, float advantage, float clip, bool clips) {
    float log_ratio = log_probability - old;
    double exact = log_ratio == 0 ? 1 : exp(log_ratio);
    sums->kl += exact - 1 - log_ratio;
    if (!clips) {
        sums->loss -= advantage * log_probability;
        return -advantage;
    }
    float ratio = exact, held = ratio < 1 - clip ? 1 - clip : ratio > 1 + clip ? 1 + clip : ratio;
    float gain = ratio * advantage, held_gain = held * advantage;
    sums->clipped += fabs(exact - 1) > clip;
    sums->loss -= held_gain < gain ? held_gain : gain;
    return held_gain < gain ? 0 : -gain;
}

INLINE void write_means(float *terms, Sums sums, Size samples) {
    terms[0] = sums.loss / samples, terms[1] = sums.entropy / samples;
    terms[2] = sums.kl / samples, terms[3] = sums.clipped / samples;
}

// `terms` are the means of `Sums`. `slopes` are those of the policy loss less `entropy_coef` times the entropy.
typedef struct {
    ROWS(const float) heads;
    ROWS(const int64_t) chosen;
    ROWS(const float) old, advantages, clip, entropy_coef;
    ROWS(float) terms, slopes;
    Size runs, samples, outputs, term_count;
    Size actions, clips;
} LossCategorical;

int loss_categorical(const LossCategorical *l) {
    for (Size run = 0; run < l->runs; run++) {
        Sums sums = {0};
        float clip = *ROW(l->clip, run), bonus = *ROW(l->entropy_coef, run), share = 1.0f / l->samples;
        memset(ROW(l->slopes, run), 0, 4 * l->samples * l->outputs);
        for (Size sample = 0; sample < l->samples; sample++) {
            const float *logits = ROW(l->heads, run) + sample * l->outputs;
            float *slopes = ROW(l->slopes, run) + sample * l->outputs, entropy = 0;
            Softmax all = softmax(logits, l->actions, slopes);
            for (Size i = 0; i < l->actions; i++) {
                slopes[i] /= all.sum;  // the probability, for now
                entropy -= slopes[i] * (logits[i] - all.top - all.log_sum);
            }
            sums.entropy += entropy;
            int64_t chosen = ROW(l->chosen, run)[sample];
            float log_probability = chosen >= 0 && chosen < l->actions ? logits[chosen] - all.top - all.log_sum : NAN;
            float slope = objective(&sums, log_probability, ROW(l->old, run)[sample], ROW(l->advantages, run)[sample],
                                    clip, l->clips);
            for (Size i = 0; i < l->actions; i++) {
                float p = slopes[i], log_p = logits[i] - all.top - all.log_sum;
                slopes[i] = share * (slope * ((i == chosen) - p) + bonus * p * (log_p + entropy));
            }
        }
        write_means(ROW(l->terms, run), sums, l->samples);
    }
    return DONE;
}

typedef struct {
    ROWS(const float) heads, log_std, chosen, old, advantages, clip, entropy_coef;
    ROWS(float) terms, slopes, std_slopes;
    Size runs, samples, outputs, actions, term_count;
    Size clips;
} LossGaussian;

int loss_gaussian(const LossGaussian *l) {
    float *std = malloc(4 * l->actions);
    if (!std) return OUT_OF_MEMORY;
    for (Size run = 0; run < l->runs; run++) {
        Sums sums = {0};
        const float *log_std = ROW(l->log_std, run);
        float *std_slopes = ROW(l->std_slopes, run), clip = *ROW(l->clip, run), share = 1.0f / l->samples;
        for (Size i = 0; i < l->actions; i++) {
            std[i] = expf(log_std[i]), std_slopes[i] = 0;
            sums.entropy += (log_std[i] + (0.5 + HALF_LOG_TAU)) * l->samples;
        }
        memset(ROW(l->slopes, run), 0, 4 * l->samples * l->outputs);
        for (Size sample = 0; sample < l->samples; sample++) {
            const float *means = ROW(l->heads, run) + sample * l->outputs;
            const float *chosen = ROW(l->chosen, run) + sample * l->actions;
            float *slopes = ROW(l->slopes, run) + sample * l->outputs, log_probability = 0;
            for (Size i = 0; i < l->actions; i++) {
                float z = slopes[i] = (chosen[i] - means[i]) / std[i];
                log_probability -= 0.5f * z * z + log_std[i] + HALF_LOG_TAU;
            }
            float slope = share * objective(&sums, log_probability, ROW(l->old, run)[sample],
                                            ROW(l->advantages, run)[sample], clip, l->clips);
            for (Size i = 0; i < l->actions; i++) {
                float z = slopes[i];
                slopes[i] = slope * z / std[i], std_slopes[i] += slope * (z * z - 1);
            }
        }
        for (Size i = 0; i < l->actions; i++) std_slopes[i] -= *ROW(l->entropy_coef, run);
        write_means(ROW(l->terms, run), sums, l->samples);
    }
    free(std);
    return DONE;
}
