/* Casts, comparisons and the values of quantised weights, in float16, bfloat16 and float32.
 *
 * Each works on blocks of float32, which holds all three exactly. The loops have no branches, so that the compiler
 * turns them into vectors. NaNs and infinities are only noticed here: NumPy alone decides what becomes of them. */

#include <math.h>

#include "native.h"

#define BLOCK 1024 /* elements; a few blocks fit the L1 cache */

/* Compiles a function twice, and the loader picks the one that the processor can run. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define WITH_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define WITH_AVX2
#endif

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define REBIAS ((127 - 15) << 23)              /* from float16's exponent to float32's */
#define LEAST_NORMAL_HALF (REBIAS + (1 << 23)) /* 2^-14 */
#define HALF_OVERFLOW 0x477ff000u              /* 65520, the least that rounds to infinity */
#define BFLOAT_OVERFLOW 0x7f7f8000u

// clang-format off
#define PUN(From, To, value) ((union { From from; To to; }){.from = value}.to)
// clang-format on
INLINE float as_float(uint32_t bits) { return PUN(uint32_t, float, bits); }
INLINE uint32_t as_bits(float value) { return PUN(float, uint32_t, value); }

INLINE uint32_t from_half(uint32_t half) {
    int32_t shifted = half << 17 >> 4; /* signed, as x86-64 compares only those in one instruction */
    uint32_t normal = (shifted + REBIAS) | (shifted >= 0x7c00 << 13 ? INFINITE : 0);
    uint32_t subnormal = as_bits(as_float(shifted + LEAST_NORMAL_HALF) - as_float(LEAST_NORMAL_HALF));
    return (half << 16 & SIGN) | (shifted < 1 << 23 ? subnormal : normal);
}

/* Drops the lowest bits, rounding to nearest even. */
INLINE uint32_t rounded(uint32_t bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

INLINE uint32_t to_half(uint32_t bits) {
    int32_t magnitude = bits & ~SIGN;
    /* Beside 0.5, float32 has steps of 2^-24, as subnormal float16 has. So the addition does the rounding. */
    uint32_t subnormal = as_bits(as_float(magnitude) + 0.5f) - as_bits(0.5f);
    return (bits & SIGN) >> 16 | (magnitude < LEAST_NORMAL_HALF ? subnormal : rounded(magnitude - REBIAS, 13));
}

INLINE void widen(const char *source, Kind kind, uint32_t *restrict block, int count) {
    const Stored16 *halves = (const Stored16 *)source;
    if (kind == FLOAT16) {
        for (int i = 0; i < count; i++) block[i] = from_half(halves[i]);
    } else if (kind == BFLOAT16) {
        for (int i = 0; i < count; i++) block[i] = (uint32_t)halves[i] << 16;
    } else {
        for (int i = 0; i < count; i++) block[i] = ((const Stored32 *)source)[i];
    }
}

INLINE void narrow(const uint32_t *restrict block, char *target, Kind kind, int count) {
    Stored16 *halves = (Stored16 *)target;
    if (kind == FLOAT16) {
        for (int i = 0; i < count; i++) halves[i] = to_half(block[i]);
    } else if (kind == BFLOAT16) {
        for (int i = 0; i < count; i++) halves[i] = rounded(block[i], 16);
    } else {
        for (int i = 0; i < count; i++) ((Stored32 *)target)[i] = block[i];
    }
}

WITH_AVX2 static bool cast_block(const char *source, Kind from, char *target, Kind to, int count) {
    const uint32_t overflow = to == FLOAT16 ? HALF_OVERFLOW : to == BFLOAT16 ? BFLOAT_OVERFLOW : INFINITE;
    uint32_t block[BLOCK], past = 0;
    widen(source, from, block, count);
    for (int i = 0; i < count; i++) past |= (block[i] & ~SIGN) + (SIGN - overflow); /* carries into the sign */
    narrow(block, target, to, count);
    return !(past & SIGN);
}

bool cast_values(const char *source, Kind from, char *target, Kind to, ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at += BLOCK) {
        if (!cast_block(source + at * size_of(from), from, target + at * size_of(to), to, least(BLOCK, count - at)))
            return false;
    }
    return true;
}

INLINE void store(char *target, ptrdiff_t at, int size, uint32_t bits) {
    if (size == 1) target[at] = bits;
    if (size == 2) ((Stored16 *)target)[at] = bits;
    if (size == 4) ((Stored32 *)target)[at] = bits;
}

INLINE bool look_up(const char *source, int from, const Stored32 *table, char *target, int to, ptrdiff_t count) {
    uint32_t most = 0;
    _Pragma("GCC unroll 8") for (ptrdiff_t i = 0; i < count; i++) {
        uint32_t key = from == 1 ? (uint8_t)source[i] : ((const Stored16 *)source)[from == 2 ? i : 2 * i + 1];
        if (from == 4) key |= ((const Stored16 *)source)[2 * i] != 0;
        const uint32_t entry = table[key];
        most = to < 4 ? most | entry : entry > most ? entry : most;
        store(target, i, to, entry);
    }
    return most != UINT32_MAX;
}

bool look_up_values(const char *source, int from, const Stored32 *table, char *target, int to, ptrdiff_t count) {
    UNROLLED for (int sizes = 0; sizes < 9; sizes++) { /* so that each pair has a loop of its own */
        const int a = 1 << sizes / 3, b = 1 << sizes % 3;
        if (from == a && to == b) return look_up(source, a, table, target, b, count);
    }
    return false;
}

INLINE float value_of(uint32_t code, Form form, bool is_float) {
    if (!is_float) return (int32_t)(code ^ form.flipped) - form.bias;
    const uint32_t signed_first = code << (32 - form.bits), rebias = (127 - form.bias) << 23;
    const float normal = as_float(((signed_first & ~SIGN) >> (9 - form.bits + form.fraction_bits)) + rebias);
    const float subnormal = normal + normal - as_float(rebias + (1 << 23)); /* the less only where it applies */
    return as_float(as_bits(subnormal < normal ? subnormal : normal) | (signed_first & SIGN));
}

INLINE void store_as(char *target, ptrdiff_t at, Kind kind, float value) {
    const uint32_t bits = as_bits(value);
    store(target, at, size_of(kind), kind == FLOAT16 ? to_half(bits) : kind == BFLOAT16 ? rounded(bits, 16) : bits);
}

#define RUN 32 /* codes that fill a vector; nearly every scheme's groups are a multiple of this */

/* For some columns of every row. A run that lies in one group needs no look at each column's. */
INLINE void scale_columns(const Scaling *job, ptrdiff_t first, int count, bool is_float, Kind kind) {
    const Form form = job->form;
    const Stored32 *groups = job->groups + first;
    bool is_uniform[BLOCK + 1];
    for (int at = 0; at < count; at += RUN) {
        is_uniform[at / RUN] = at + RUN <= count && !memcmp(groups + at, groups + at + 1, (RUN - 1) * sizeof *groups);
    }
    for (ptrdiff_t row = 0; row < job->row_count; row++) {
        const Stored32 *scales = job->scales + job->rows[row], *zeros = job->zeros + job->rows[row];
        const uint8_t *codes = job->codes + row * job->column_count + first;
        char *target = job->target + (row * job->column_count + first) * size_of(kind);
        for (int at = 0; at < count; at += RUN) {
            if (is_uniform[at / RUN]) {
                const float scale = as_float(scales[groups[at]]), zero = as_float(zeros[groups[at]]);
#pragma omp simd
                for (ptrdiff_t i = 0; i < RUN; i++)
                    store_as(target, at + i, kind, (value_of(codes[at + i], form, is_float) - zero) * scale);
            } else {
                const ptrdiff_t end = least(at + RUN, count);
#pragma omp simd
                for (ptrdiff_t i = at; i < end; i++) {
                    const float scale = as_float(scales[groups[i]]), zero = as_float(zeros[groups[i]]);
                    store_as(target, i, kind, (value_of(codes[i], form, is_float) - zero) * scale);
                }
            }
        }
    }
}

WITH_AVX2 static bool scale_all(const Scaling *job) {
    const bool is_float = job->form.fraction_bits;
    for (ptrdiff_t first = 0; first < job->column_count; first += BLOCK * RUN) {
        const int count = least(BLOCK * RUN, job->column_count - first);
        UNROLLED for (int kind = 0; kind < KIND_COUNT; kind++) { /* so that each has loops of its own */
            if (job->kind != (Kind)kind) continue;
            is_float ? scale_columns(job, first, count, true, kind) : scale_columns(job, first, count, false, kind);
        }
    }
    uint8_t most = 0;
    if (is_float && job->form.bits == 8) {
        for (ptrdiff_t i = 0; i < job->row_count * job->column_count; i++) {
            const uint8_t magnitude = job->codes[i] & 0x7f;
            most = magnitude > most ? magnitude : most;
        }
    }
    return most != 0x7f;
}

bool scale_values(const Scaling *job) { return scale_all(job); }

/* Numbers that are not negative have the order of their bits, and compilers find the largest integer with vectors. */
INLINE double largest(const double *values, int count) {
    int64_t most = 0;
    for (int i = 0; i < count; i++) {
        int64_t bits = PUN(double, int64_t, values[i]);
        most = bits > most ? bits : most;
    }
    return PUN(int64_t, double, most);
}

WITH_AVX2 static void measure_block(const Comparison *job, ptrdiff_t at, int count, Figures *figures) {
    uint32_t a_block[BLOCK], b_block[BLOCK], is_wrong[BLOCK];
    double errors[BLOCK], ratios[BLOCK], ab = 0, aa = 0, bb = 0, squared_error = 0;
    const double atol = job->atol, rtol = job->rtol;
    uint8_t *wrong = job->wrong + at;
    widen(job->a + at * size_of(job->a_kind), job->a_kind, a_block, count);
    widen(job->b + at * size_of(job->b_kind), job->b_kind, b_block, count);
#pragma omp simd reduction(+ : ab, aa, bb, squared_error)
    for (int i = 0; i < count; i++) {
        double a = as_float(a_block[i]), b = as_float(b_block[i]), error = fabs(a - b);
        ab += a * b;
        aa += a * a;
        bb += b * b;
        squared_error += error * error;
        errors[i] = error;
        ratios[i] = error / (b == 0 ? INFINITY : fabs(b));
        is_wrong[i] = error > atol + rtol * fabs(b);
    }
    for (int i = 0; i < count; i++) wrong[i] = is_wrong[i];
    figures->ab += ab;
    figures->aa += aa;
    figures->bb += bb;
    figures->squared_error += squared_error;
    double most = largest(errors, count), most_relative = largest(ratios, count);
    if (most_relative > figures->max_rel_error) figures->max_rel_error = most_relative;
    for (int i = 0; i < count && figures->max_abs_error < most; i++) {
        if (errors[i] == most) {
            figures->max_abs_error = most;
            figures->max_abs_offset = at + i;
        }
    }
}

Figures measure_values(const Comparison *job, ptrdiff_t count) {
    Figures figures = {.max_abs_error = -1};
    for (ptrdiff_t at = 0; at < count; at += BLOCK) measure_block(job, at, least(BLOCK, count - at), &figures);
    return figures;
}
