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

void pair_nibbles(const uint8_t *source, uint8_t *target, ptrdiff_t bytes, ptrdiff_t row) {
    for (ptrdiff_t at = 0; at < bytes; at += 2 * row) {
        const uint8_t *upper = source + at, *lower = upper + row;
        for (ptrdiff_t i = 0; i < row; i++) {
            const uint8_t a = upper[i], b = lower[i];
            target[at + 2 * i] = (a & 0x0f) | b << 4;
            target[at + 2 * i + 1] = a >> 4 | (b & 0xf0);
        }
    }
}
