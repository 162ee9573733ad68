// A torso of dense layers with linear heads on it, forward and backward. One run at a time goes through all its
// layers, a few samples at a time, so that its weights and activations stay in the cache.
#include "vectors.h"

enum { CHUNK = 48, ROWS_AT_ONCE = 6, VECTORS_AT_ONCE = LANES / 4, DEPTH_AT_ONCE = 128 };

// Memory that will be needed next. A cohort outgrows the core's cache, so each tile fetches a little of it.
enum { REGIONS = 3 };
typedef struct { const float *start[REGIONS]; Size left[REGIONS]; } Ahead;

INLINE void fetch(Ahead *ahead, Size lines) {
    for (int region = 0; region < REGIONS; region++)
        if (ahead->left[region] > 0) {
            Size count = least(16 * lines, ahead->left[region]);
            for (Size i = 0; i < count; i += 16) __builtin_prefetch(ahead->start[region] + i, 0, 2);
            ahead->start[region] += count, ahead->left[region] -= count;
            return;
        }
}

// c = start + a b, where a[row, k] is at `row * a_row + k * a_step`. A `start_row` of 0 repeats one row, a bias.
typedef struct {
    const float *a, *b, *start;
    float *c;
    Size a_row, a_step, b_row, start_row, c_row, depth;
    Ahead *ahead;
} Product;

#define DEFINE_TILE(name, Vector, broadcast, multiply_add)                                                  \
    INLINE void name(const Product *p, Size row, Size column, int rows, int vectors) {                      \
        fetch(p->ahead, p->depth / 4);                                                                      \
        /* Not `Vector`, whose may_alias can make GCC keep them on the stack. */                            \
        float __attribute__((vector_size(sizeof(Vector)))) sums[ROWS_AT_ONCE][VECTORS_AT_ONCE];             \
        UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)                  \
            sums[i][j] = p->start ? ((const Vector *)(p->start + (row + i) * p->start_row + column))[j]     \
                                  : broadcast(0);                                                           \
        const float *a = p->a + row * p->a_row, *b = p->b + column;                                         \
        for (Size k = p->depth; k > 0; k--, a += p->a_step, b += p->b_row) {                                \
            Vector right[VECTORS_AT_ONCE];                                                                  \
            UNROLLED for (int j = 0; j < vectors; j++) right[j] = ((const Vector *)b)[j];                   \
            UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)              \
                sums[i][j] = multiply_add(broadcast(a[i * p->a_row]), right[j], sums[i][j]);                \
        }                                                                                                   \
        float *c = p->c + row * p->c_row + column;                                                          \
        const Size c_row = p->c_row;                                                                        \
        UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)                  \
            ((Vector *)(c + i * c_row))[j] = sums[i][j];                                                    \
    }                                                                                                       \
    INLINE void name##s(const Product *p, Size rows, Size column, int vectors) {                            \
        Size row = 0;                                                                                       \
        /* Eight rows are faster as four and four than as six and two. */                                   \
        for (; rows - row >= ROWS_AT_ONCE && rows - row != 8; row += ROWS_AT_ONCE)                          \
            name(p, row, column, ROWS_AT_ONCE, vectors);                                                    \
        for (; rows - row >= 4; row += 4) name(p, row, column, 4, vectors);                                 \
        for (; row < rows; row++) name(p, row, column, 1, vectors);                                         \
    }
DEFINE_TILE(wide_tile, Wide, wide, fma_wide)
DEFINE_TILE(narrow_tile, Four, four, fma_four)

// `columns` is a multiple of four. Each sum runs over k in order, whichever tile it falls in.
static void multiply(Product p, Size rows, Size columns) {
    for (Size left = p.depth; left > 0; left -= p.depth) {
        p.depth = least(left, DEPTH_AT_ONCE);
        Size column = 0;
        for (; columns - column >= VECTORS_AT_ONCE * LANES; column += VECTORS_AT_ONCE * LANES)
            wide_tiles(&p, rows, column, VECTORS_AT_ONCE);
        for (; columns - column >= LANES; column += LANES) wide_tiles(&p, rows, column, 1);
        for (; column < columns; column += 4) narrow_tiles(&p, rows, column, 1);
        p.a += p.depth * p.a_step, p.b += p.depth * p.b_row, p.start = p.c, p.start_row = p.c_row;
    }
}

// tanh(x) = e / (e + 2) for e = exp(2x) - 1 = 2^n (2^r - 1) + 2^n - 1, where n is whole and |r| is at most 1/2.
INLINE Wide tanh_wide(Wide x) {
    const double ln2 = 0.6931471805599453;
    const Wide rate = wide(2 / ln2), rounder = wide(0x1.8p23f + 127);  // leaves 2^n's exponent in the lowest bits
    x = at_least(at_most(x, 10), -10);
    Wide rounded = fma_wide(x, rate, rounder), r = fma_wide(x, rate, rounder - rounded);
    Wide power = (Wide)((Bits)rounded << 23), series = wide(ln2 * ln2 * ln2 * ln2 * ln2 * ln2 / 720);
    series = fma_wide(series, r, wide(ln2 * ln2 * ln2 * ln2 * ln2 / 120));
    series = fma_wide(series, r, wide(ln2 * ln2 * ln2 * ln2 / 24));
    series = fma_wide(series, r, wide(ln2 * ln2 * ln2 / 6));
    series = fma_wide(series, r, wide(ln2 * ln2 / 2));
    series = fma_wide(series, r, wide(ln2));
    Wide e = fma_wide(series, r * power, power - 1);
    return e / (e + 2);
}

static void activate(float *y, Size count, bool relu) {
    Size i = 0;
    if (relu)
        for (; i + LANES <= count; i += LANES) *(Wide *)(y + i) = at_least(*(Wide *)(y + i), 0);
    else
        _Pragma("GCC unroll 4") for (; i + LANES <= count; i += LANES) *(Wide *)(y + i) = tanh_wide(*(Wide *)(y + i));
    if (i < count) {
        float rest[LANES] = {0};
        memcpy(rest, y + i, 4 * (count - i));
        *(Wide *)rest = relu ? at_least(*(Wide *)rest, 0) : tanh_wide(*(Wide *)rest);
        memcpy(y + i, rest, 4 * (count - i));
    }
}

// Its `[inputs, outputs]` weights are at `offset` in a run's parameters, and its bias follows them.
typedef struct { Size offset, inputs, outputs; } Layer;

// How many values lie from the first layer's weights to the last one's bias.
static Size extent(const Layer *layers, Size count) {
    Layer last = layers[count - 1];
    return last.offset + (last.inputs + 1) * last.outputs - layers[0].offset;
}

static float *allocate(Size floats) { return aligned_alloc(64, (floats / 16 + 1) * 64); }

// The first `depth` layers are the torso, and the rest are heads. A sample's row of `hidden` has the torso's outputs
// side by side, and its row of `heads` the heads'.
typedef struct {
    ROWS(const float) parameters, inputs, known;
    ROWS(float) hidden, heads;
    Size runs, size, samples, features, units, kept, outputs;
    Size relu, depth, numbers;
    Layer layers[];
} Forward;

// `hidden` is written unless `kept` is 0. With `known`, an earlier call's `hidden`, only the heads are computed.
int forward(const Forward *f) {
    const Size units = f->units;
    float *scratch = allocate(CHUNK * units);
    if (!scratch) return OUT_OF_MEMORY;

    Ahead ahead = {0};
    for (Size run = 0; run < f->runs; run++)
        for (Size first = 0; first < f->samples; first += CHUNK) {
            bool is_last = first + CHUNK >= f->samples;
            if (run + is_last < f->runs) {
                Size next = is_last ? 0 : first + CHUNK;
                if (f->kept) {
                    ahead.start[0] = ROW(f->hidden, run + is_last) + next * units;
                    ahead.left[0] = least(CHUNK, f->samples - next) * units;
                }
                ahead.start[1] = ROW(f->parameters, run + is_last) + f->layers[0].offset;
                ahead.left[1] = is_last && !f->known.data ? extent(f->layers, f->numbers / 3) : 0;
            }
            Size rows = least(CHUNK, f->samples - first), x_row = f->features, depth = f->features;
            const float *x = ROW(f->inputs, run) + first * x_row;
            const float *known = f->known.data ? ROW(f->known, run) + first * units : NULL;
            float *hidden = f->kept ? ROW(f->hidden, run) + first * units : scratch;
            float *heads = ROW(f->heads, run) + first * f->outputs;
            for (Size index = 0; index < f->numbers / 3; index++) {
                Layer layer = f->layers[index];
                const float *weights = ROW(f->parameters, run) + layer.offset;
                Product p = {.a = x, .a_row = x_row, .a_step = 1, .b = weights, .b_row = layer.outputs,
                             .start = weights + layer.inputs * layer.outputs, .depth = depth, .ahead = &ahead};
                if (index >= f->depth) {
                    p.c = heads, p.c_row = f->outputs;
                    multiply(p, rows, layer.outputs);
                    heads += layer.outputs;
                    continue;
                }
                if (known) {
                    x = known, known += layer.outputs;
                } else {
                    p.c = hidden, p.c_row = units;
                    multiply(p, rows, layer.outputs);
                    for (Size row = 0; row < rows; row++) activate(hidden + row * units, layer.outputs, f->relu);
                    x = hidden, hidden += layer.outputs;
                }
                x_row = units, depth = layer.outputs;
            }
        }
    free(scratch);
    return DONE;
}

static void transpose(const float *from, float *to, Size rows, Size columns) {
    for (Size row = 0; row < rows; row += 4)
        for (Size column = 0; column < columns; column += 4) {
            Four x[4];
            UNROLLED for (int i = 0; i < 4; i++) x[i] = *(const Four *)(from + (row + i) * columns + column);
            UNROLLED for (int pass = 0; pass < 2; pass++) {  // interleaving twice transposes
                Four a = x[0], b = x[1], c = x[2], d = x[3];
                x[0] = (Four){a[0], c[0], a[1], c[1]}, x[1] = (Four){a[2], c[2], a[3], c[3]};
                x[2] = (Four){b[0], d[0], b[1], d[1]}, x[3] = (Four){b[2], d[2], b[3], d[3]};
            }
            UNROLLED for (int i = 0; i < 4; i++) *(Four *)(to + (column + i) * rows + row) = x[i];
        }
}

// From the slope at a layer's output `y` to that before its activation.
static void through_activation(float *restrict slope, const float *restrict y, Size rows, Size width, Size y_row,
                               bool relu) {
    for (; rows > 0; rows--, slope += width, y += y_row)
        if (relu)
            for (Size i = 0; i < width; i++) slope[i] = y[i] <= 0 ? 0 : slope[i];
        else
            for (Size i = 0; i < width; i++) slope[i] *= fmaf(-y[i], y[i], 1);
}

static void add_rows(float *restrict sum, const float *restrict x, Size rows, Size width, Size x_row) {
    Size column = 0;
    for (; width - column >= 4 * LANES; column += 4 * LANES) {
        Wide sums[4];
        UNROLLED for (int j = 0; j < 4; j++) sums[j] = ((Wide *)(sum + column))[j];
        for (Size row = 0; row < rows; row++)
            UNROLLED for (int j = 0; j < 4; j++) sums[j] += ((const Wide *)(x + row * x_row + column))[j];
        UNROLLED for (int j = 0; j < 4; j++) ((Wide *)(sum + column))[j] = sums[j];
    }
    for (; column < width; column += 4) {
        Four sums = *(Four *)(sum + column);
        for (Size row = 0; row < rows; row++) sums += *(const Four *)(x + row * x_row + column);
        *(Four *)(sum + column) = sums;
    }
}

typedef struct {
    ROWS(const float) parameters, inputs, hidden, slopes;
    ROWS(float) gradient;
    Size runs, size, samples, features, units, outputs;
    Size relu, depth, numbers;
    Layer layers[];
} Backward;

// From the loss's slope at each head's output. Only these layers' columns of `gradient` are written.
int backward(const Backward *b) {
    Size count = b->numbers / 3, room = 0;
    for (Size index = 1; index < count && b->depth; index++) room += b->layers[index].inputs * b->layers[index].outputs;
    float *scratch = allocate(2 * CHUNK * b->units + room), *transposes = scratch + 2 * CHUNK * b->units;
    if (!scratch) return OUT_OF_MEMORY;

    Ahead ahead = {0};
    for (Size run = 0; run < b->runs; run++) {
        float *transposed = transposes;
        for (Size index = count - 1; index >= 0; index--) {
            Layer layer = b->layers[index];
            Size area = layer.inputs * layer.outputs, rows_used = index && b->depth ? layer.inputs : b->features;
            float *gradient = ROW(b->gradient, run) + layer.offset;
            // Padding, and the bias, which is stored in whole lines of 16.
            memset(gradient + rows_used * layer.outputs, 0,
                   4 * (area - rows_used * layer.outputs + (layer.outputs + 15) / 16 * 16));
            if (index && b->depth) {
                transpose(ROW(b->parameters, run) + layer.offset, transposed, layer.inputs, layer.outputs);
                transposed += area;
            }
        }
        for (Size first = 0; first < b->samples; first += CHUNK) {
            Size rows = least(CHUNK, b->samples - first);
            bool is_last = first + CHUNK >= b->samples;
            if (run + is_last < b->runs) {
                Size next = is_last ? 0 : first + CHUNK, offset = b->layers[0].offset;
                Size weights = is_last ? extent(b->layers, count) : 0;
                ahead = (Ahead){
                    {ROW(b->hidden, run + is_last) + next * b->units, ROW(b->parameters, run + is_last) + offset,
                     ROW(b->gradient, run + is_last) + offset},
                    {least(CHUNK, b->samples - next) * b->units, weights, weights}};
            }
            // Each walks back from the end of the first sample's row.
            const float *hidden = ROW(b->hidden, run) + (first + 1) * b->units;
            const float *heads = ROW(b->slopes, run) + (first + 1) * b->outputs;
            float *above = scratch, *below = scratch + CHUNK * b->units;
            transposed = transposes;
            for (Size index = count - 1; index >= 0; index--) {
                Layer layer = b->layers[index];
                bool is_head = index >= b->depth, is_lowest = !index || !b->depth;
                const float *slope = is_head ? heads -= layer.outputs : above;
                const float *x = is_lowest ? ROW(b->inputs, run) + first * b->features : hidden - layer.inputs;
                Size slope_row = is_head ? b->outputs : layer.outputs, area = layer.inputs * layer.outputs;

                float *gradient = ROW(b->gradient, run) + layer.offset;
                multiply((Product){.a = x, .a_row = 1, .a_step = is_lowest ? b->features : b->units,
                                   .b = slope, .b_row = slope_row, .depth = rows, .c = gradient, .c_row = layer.outputs,
                                   .start = first ? gradient : NULL, .start_row = layer.outputs, .ahead = &ahead},
                         is_lowest ? b->features : layer.inputs, layer.outputs);
                add_rows(gradient + area, slope, rows, layer.outputs, slope_row);
                if (is_lowest) continue;

                // The heads' slopes add up in `below`.
                multiply((Product){.a = slope, .a_row = slope_row, .a_step = 1, .b = transposed, .b_row = layer.inputs,
                                   .depth = layer.outputs, .c = below, .c_row = layer.inputs, .ahead = &ahead,
                                   .start = is_head && index < count - 1 ? below : NULL, .start_row = layer.inputs},
                         rows, layer.inputs);
                transposed += area;
                if (index <= b->depth) {
                    through_activation(below, x, rows, layer.inputs, b->units, b->relu);
                    float *spare = above;
                    above = below, below = spare, hidden = x;
                }
            }
        }
    }
    free(scratch);
    return DONE;
}
