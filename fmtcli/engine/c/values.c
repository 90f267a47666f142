/* Casts and comparisons among float16, bfloat16 and float32.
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

typedef uint16_t __attribute__((aligned(1), may_alias)) Stored16; /* a buffer may start at any address */
typedef uint32_t __attribute__((aligned(1), may_alias)) Stored32;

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
