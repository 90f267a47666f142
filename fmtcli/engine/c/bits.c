/* Elements of 4 or 2 bits, to a byte each and back, as in narrow.py. The compiler turns these loops into vectors. */

#include "native.h"

INLINE void spread(const uint8_t *packed, uint8_t *codes, ptrdiff_t bytes, int bits) {
    const int count = 8 / bits, mask = (1 << bits) - 1;
    for (ptrdiff_t i = 0; i < bytes; i++) {
        const uint8_t byte = packed[i];
        UNROLLED for (int lane = 0; lane < count; lane++) codes[i * count + lane] = byte >> lane * bits & mask;
    }
}

INLINE void gather(const uint8_t *codes, uint8_t *packed, ptrdiff_t bytes, int bits) {
    const int count = 8 / bits, mask = (1 << bits) - 1;
    for (ptrdiff_t i = 0; i < bytes; i++) {
        uint8_t byte = 0;
        UNROLLED for (int lane = 0; lane < count; lane++) byte |= (codes[i * count + lane] & mask) << lane * bits;
        packed[i] = byte;
    }
}

void spread_bits(const uint8_t *packed, uint8_t *codes, ptrdiff_t bytes, int bits) {
    bits == 4 ? spread(packed, codes, bytes, 4) : spread(packed, codes, bytes, 2);
}

void gather_bits(const uint8_t *codes, uint8_t *packed, ptrdiff_t bytes, int bits) {
    bits == 4 ? gather(codes, packed, bytes, 4) : gather(codes, packed, bytes, 2);
}

INLINE void pair_rows(const uint8_t *restrict upper, const uint8_t *restrict lower, uint8_t *restrict target,
                      ptrdiff_t row) {
    for (ptrdiff_t i = 0; i < row; i++) {
        target[2 * i] = (upper[i] & 0x0f) | lower[i] << 4;
        target[2 * i + 1] = upper[i] >> 4 | (lower[i] & 0xf0);
    }
}

/* Rows of a word or two, as in GPTQ and AWQ, are too short for vectors, so many are put end to end. */
INLINE ptrdiff_t pair_short_rows(const uint8_t *source, uint8_t *target, ptrdiff_t bytes, int row) {
    enum { JOINED = 256 };
    uint8_t upper[JOINED], lower[JOINED];
    ptrdiff_t done = 0;
    for (; done + 2 * JOINED <= bytes; done += 2 * JOINED) {
        for (int at = 0; at < JOINED; at += row) {
            memcpy(upper + at, source + done + 2 * at, row);
            memcpy(lower + at, source + done + 2 * at + row, row);
        }
        pair_rows(upper, lower, target + done, JOINED);
    }
    return done;
}

void pair_nibbles(const uint8_t *source, uint8_t *target, ptrdiff_t bytes, ptrdiff_t row) {
    ptrdiff_t at = 0;
    if (row == 4) at = pair_short_rows(source, target, bytes, 4);
    if (row == 8) at = pair_short_rows(source, target, bytes, 8);
    for (; at < bytes; at += 2 * row) pair_rows(source + at, source + at + row, target + at, row);
}
