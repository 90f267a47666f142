/* What the loops share. They know nothing of Python, and trust module.c to have checked their bounds. */

#ifndef FMTCLI_NATIVE_H
#define FMTCLI_NATIVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* For a body that is compiled once for each constant that its callers pass. */
#define INLINE static inline __attribute__((always_inline))

#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "buffers hold little-endian values; on other processors NumPy does the work"
#endif

typedef uint16_t __attribute__((aligned(1), may_alias)) Stored16; /* a buffer may start at any address */
typedef uint32_t __attribute__((aligned(1), may_alias)) Stored32;

#define MAX_LOOPS 192 /* three for each of NumPy's 64 axes */

/* Visits the indices 0, step, 2 * step and so on, and ends on `last` even if that is less than a step further. */
typedef struct {
    ptrdiff_t last, step;
    ptrdiff_t source, target; /* the bytes from one index to the next, on each side */
} Loop;

/* Nested loops, outermost first. The last two have steps of 1 and make a plane, which is the unit of work. */
typedef struct {
    Loop loops[MAX_LOOPS];
    int depth;
    ptrdiff_t itemsize;
} Nest;

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE ptrdiff_t turns_of(const Loop *loop) { return loop->last ? (loop->last - 1) / loop->step + 2 : 1; }

void copy_planes(const Nest *nest, const char *source, const char *source_end, char *target, ptrdiff_t first,
                 ptrdiff_t stop);

/* `bytes` is the size of the packed side, and `bits` is 4 or 2. */
void spread_bits(const uint8_t *packed, uint8_t *codes, ptrdiff_t bytes, int bits);
void gather_bits(const uint8_t *codes, uint8_t *packed, ptrdiff_t bytes, int bits);
void pair_nibbles(const uint8_t *source, uint8_t *target, ptrdiff_t bytes, ptrdiff_t row);

typedef enum { FLOAT16, BFLOAT16, FLOAT32, KIND_COUNT } Kind; /* as `FLOATS` in native.py */

INLINE ptrdiff_t size_of(Kind kind) { return kind == FLOAT32 ? 4 : 2; }

/* False, with the target unfinished, if a result would be NaN or infinite. */
bool cast_values(const char *source, Kind from, char *target, Kind to, ptrdiff_t count);

/* Sizes are 1, 2 or 4 bytes. False if an entry of all ones was picked. */
bool look_up_values(const char *source, int from, const Stored32 *table, char *target, int to, ptrdiff_t count);

typedef struct { /* as `Form` in native.py */
    int bits, fraction_bits, bias, flipped;
} Form;

/* Gives (code - zero) * scale for a matrix of codes. The scales and the zeros are float32. */
typedef struct {
    const uint8_t *codes;
    Form form;
    const Stored32 *scales, *zeros;
    const Stored32 *rows;   /* for each row, the index of its first scale */
    const Stored32 *groups; /* for each column, how far its scale is from that one */
    ptrdiff_t row_count, column_count;
    char *target;
    Kind kind;
} Scaling;

/* False, with the target unfinished, if a code is NaN. */
bool scale_values(const Scaling *job);

typedef struct {
    const char *a, *b;
    Kind a_kind, b_kind;
    double atol, rtol;
    uint8_t *wrong;
} Comparison;

typedef struct { /* as `Figures` in figures.py */
    double ab, aa, bb, squared_error, max_abs_error;
    ptrdiff_t max_abs_offset;
    double max_rel_error;
} Figures;

/* If an element is NaN or infinite, so is `aa` or `bb`, and the rest means nothing. */
Figures measure_values(const Comparison *job, ptrdiff_t count);

enum { CRC_BLOCK = 64 };
/* Fills `rest` with one block that leaves a CRC register of 0 as `data` leaves one of `state`. False if it cannot. */
bool fold_crc(const char *data, ptrdiff_t blocks, uint32_t state, char *rest);

#endif
