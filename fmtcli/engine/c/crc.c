/* Shortens a message without changing its CRC-32, by carry-less multiplication. zlib does the rest. */
#include "native.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = CRC_BLOCK / sizeof(__m128i) };

__attribute__((target("pclmul"))) static void fold(const char *data, ptrdiff_t blocks, uint32_t state, char *rest) {
    /* x to the powers 512 - 32 and 512 + 32, modulo the CRC's polynomial and bit-reversed, move a lane on by a block. */
    const __m128i onward = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    __m128i lanes[LANES];
    memcpy(lanes, data, CRC_BLOCK);
    lanes[0] ^= _mm_cvtsi32_si128((int)state);
    for (ptrdiff_t block = 1; block < blocks; block++)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = _mm_clmulepi64_si128(lanes[lane], onward, 0x00) ^
                          _mm_clmulepi64_si128(lanes[lane], onward, 0x11) ^
                          _mm_loadu_si128((const __m128i *)(data + block * CRC_BLOCK) + lane);
    memcpy(rest, lanes, CRC_BLOCK);
}
#endif

bool fold_crc(const char *data, ptrdiff_t blocks, uint32_t state, char *rest) {
#ifdef __x86_64__
    if (blocks && __builtin_cpu_supports("pclmul")) {
        fold(data, blocks, state, rest);
        return true;
    }
#endif
    (void)data, (void)blocks, (void)state, (void)rest; /* which other processors leave unused */
    return false;
}
