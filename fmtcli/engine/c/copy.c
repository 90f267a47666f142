/* The strided copy. Python orders the loops for the cache; this only runs them, with vectors where it can. */

#include "native.h"

#define VECTOR_BYTES 16 /* what every x86-64 and every aarch64 has */
#define CACHE_LINE 64
#define AHEAD_BYTES 2048  /* this much is moved in the time that memory takes to answer */
#define FETCHED_BYTES 512 /* of a wide element; the processor fetches the rest by itself */
#define BUFFER_BYTES 8192
#define CACHE_BYTES 32768 /* of the L1 cache */
#define WAY_BYTES 4096    /* addresses this far apart share a set of it */
#define FEW_TURNS 8 /* too few for an inner loop */

typedef uint8_t Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Vector64 __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__clang__)
#define SHUFFLE(Type, a, b, ...) (Vector) __builtin_shufflevector((Type)a, (Type)b, __VA_ARGS__)
#else
#define SHUFFLE(Type, a, b, ...) (Vector) __builtin_shuffle((Type)a, (Type)b, (Type){__VA_ARGS__})
#endif

/* The elements of a and b by turns, which fill two vectors. */
INLINE void interleave(Vector a, Vector b, int size, Vector *out) {
    if (size == 1) {
        out[0] = SHUFFLE(Vector, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = SHUFFLE(Vector, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        out[0] = SHUFFLE(Vector16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = SHUFFLE(Vector16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (size == 4) {
        out[0] = SHUFFLE(Vector32, a, b, 0, 4, 1, 5);
        out[1] = SHUFFLE(Vector32, a, b, 2, 6, 3, 7);
    } else {
        out[0] = SHUFFLE(Vector64, a, b, 0, 2);
        out[1] = SHUFFLE(Vector64, a, b, 1, 3);
    }
}

/* By shifts, since not every x86-64 can shuffle single bytes. */
INLINE Vector reversed(Vector vector, int size) {
    vector = size == 8 ? SHUFFLE(Vector64, vector, vector, 1, 0) : SHUFFLE(Vector32, vector, vector, 3, 2, 1, 0);
    if (size <= 2) vector = (Vector)((Vector32)vector << 16 | (Vector32)vector >> 16);
    if (size == 1) vector = (Vector)((Vector16)vector << 8 | (Vector16)vector >> 8);
    return vector;
}

INLINE Vector load(const char *place) {
    Vector vector;
    memcpy(&vector, place, VECTOR_BYTES);
    return vector;
}

/* A square of n vectors of n elements is transposed by log2(n) rounds of interleaving its two halves. */
INLINE void transpose_square(Vector *square, int size) {
    const int side = VECTOR_BYTES / size;
    UNROLLED for (int round = 0; round < __builtin_ctz(side); round++) {
        Vector mixed[VECTOR_BYTES];
        UNROLLED for (int i = 0; i < side / 2; i++) interleave(square[i], square[i + side / 2], size, mixed + 2 * i);
        UNROLLED for (int i = 0; i < side; i++) square[i] = mixed[i];
    }
}

typedef struct {
    ptrdiff_t count, source, target;
} Side;

/* In a transposition, a row lies together in the source, and a column in the target. */
typedef struct {
    Side columns, rows;
    ptrdiff_t source_ahead, target_ahead; /* from here to the plane that is fetched while this one moves */
} Plane;

/* A fetch cannot fault, so its address need not be within bounds. */
INLINE void fetch(const char *place, ptrdiff_t ahead) { __builtin_prefetch((const void *)((uintptr_t)place + ahead)); }

/* An element of up to twice `part` bytes moves as its first and its last part, with no call to memcpy. */
INLINE void move_elements(Plane plane, const char *source, char *target, ptrdiff_t size, ptrdiff_t part) {
    const bool has_few_rows = plane.rows.count < FEW_TURNS && plane.rows.count < plane.columns.count;
    const bool swaps = part < VECTOR_BYTES && has_few_rows;
    const Side outer = swaps ? plane.rows : plane.columns, inner = swaps ? plane.columns : plane.rows;
    for (ptrdiff_t i = 0; i < outer.count; i++) {
        const char *from = source + i * outer.source;
        char *to = target + i * outer.target;
        if (part < VECTOR_BYTES) {
            fetch(from, plane.source_ahead);
            fetch(to, plane.target_ahead);
        }
        _Pragma("GCC unroll 4") for (ptrdiff_t j = 0; j < inner.count; j++) {
            for (ptrdiff_t at = 0; part >= VECTOR_BYTES && at < least(part, FETCHED_BYTES); at += CACHE_LINE) {
                fetch(from + j * inner.source, plane.source_ahead + at);
                fetch(to + j * inner.target, plane.target_ahead + at);
            }
            memcpy(to + j * inner.target, from + j * inner.source, part);
            if (size > part) memcpy(to + j * inner.target + size - part, from + j * inner.source + size - part, part);
        }
    }
}

static void move_without_transposing(const Plane *plane, const char *source, char *target, ptrdiff_t size) {
    switch (size) {
    case 1: move_elements(*plane, source, target, 1, 1); break;
    case 2: move_elements(*plane, source, target, 2, 2); break;
    case 3: move_elements(*plane, source, target, 3, 2); break;
    case 4: move_elements(*plane, source, target, 4, 4); break;
    case 5 ... 7: move_elements(*plane, source, target, size, 4); break;
    case 8: move_elements(*plane, source, target, 8, 8); break;
    case 9 ... 15: move_elements(*plane, source, target, size, 8); break;
    case 16: move_elements(*plane, source, target, 16, 16); break;
    case 17 ... 31: move_elements(*plane, source, target, size, 16); break;
    case 32: move_elements(*plane, source, target, 32, 32); break;
    case 33 ... 63: move_elements(*plane, source, target, size, 32); break;
    case 64: move_elements(*plane, source, target, 64, 64); break;
    default: move_elements(*plane, source, target, size, size);
    }
}

/* The empty assembly stops the compiler from keeping a pointer for each row, which spills and costs about 5%. */
#define STEP(pointer, stride) __asm__("" : "=r"(pointer) : "0"((uintptr_t)pointer + stride))

/* Reads a whole vector from each of `rows` rows, and writes a whole vector to each of `columns` columns. */
INLINE void move_square(Plane plane, const char *from, char *to, int size, ptrdiff_t rows, ptrdiff_t columns) {
    const int side = VECTOR_BYTES / size;
    Vector square[VECTOR_BYTES];
    UNROLLED for (int i = 0; i < side; i++) {
        square[i] = (Vector){0};
        if (i < rows) {
            fetch(from, plane.source_ahead);
            square[i] = load(from);
            STEP(from, plane.rows.source);
        }
    }
    transpose_square(square, size);
    UNROLLED for (int i = 0; i < side; i++) {
        if (i < columns) {
            fetch(to, plane.target_ahead);
            memcpy(to, &square[i], VECTOR_BYTES);
            STEP(to, plane.columns.target);
        }
    }
}

/* The last square on each side overlaps the one before it, so ragged edges need no code. */
INLINE void move_squares(Plane plane, const char *source, char *target, int size, ptrdiff_t rows, ptrdiff_t columns) {
    const int side = VECTOR_BYTES / size;
    for (ptrdiff_t i = 0; i < plane.columns.count; i += side) {
        ptrdiff_t column = least(i, plane.columns.count - columns);
        for (ptrdiff_t j = 0; j < plane.rows.count; j += side) {
            ptrdiff_t row = least(j, plane.rows.count - rows);
            const char *from = source + row * plane.rows.source + column * size;
            move_square(plane, from, target + column * plane.columns.target + row * size, size, rows, columns);
        }
    }
}

/* Returns false, having done nothing, if the plane is too small for squares. */
INLINE bool transpose(Plane plane, const char *source, const char *source_end, char *target, int size) {
    const int side = VECTOR_BYTES / size;
    const ptrdiff_t columns = plane.columns.count, rows = plane.rows.count;
    const char *highest_row = plane.rows.source > 0 ? source + (rows - 1) * plane.rows.source : source;

    if (rows >= side && columns >= side) {
        /* A lone last row or column, as of a 3x3 kernel, is not worth a square. */
        Plane edge = plane;
        if (rows % side == 1) {
            edge.rows.count = 1;
            plane.rows.count--;
            move_elements(edge, source + (rows - 1) * plane.rows.source, target + (rows - 1) * size, size, size);
        } else if (columns % side == 1) {
            edge.columns.count = 1;
            plane.columns.count--;
            char *last = target + (columns - 1) * plane.columns.target;
            move_elements(edge, source + (columns - 1) * size, last, size, size);
        }
        /* Rows that crowd into a few sets of the cache would push each other out before their next square is read. */
        const ptrdiff_t row = plane.columns.count * size;
        _Alignas(CACHE_LINE) char copy[CACHE_BYTES];
        const bool crowds = plane.rows.count << __builtin_ctzll(plane.rows.source | WAY_BYTES) > CACHE_BYTES;
        if (crowds && row > CACHE_LINE && row * plane.rows.count <= CACHE_BYTES) {
            const Plane in = {{1, 0, 0}, {plane.rows.count, plane.rows.source, row}, plane.source_ahead, 0};
            move_without_transposing(&in, source, copy, row);
            source = copy;
            plane.rows.source = row;
            plane.source_ahead = 0;
        }
        move_squares(plane, source, target, size, side, side);
    } else if (rows >= side && source_end - highest_row >= VECTOR_BYTES) {
        /* Short rows, such as a 3x3 kernel's 9 bytes: what is read past their ends is dropped. */
        move_squares(plane, source, target, size, side, columns);
    } else if (columns >= side && columns * rows * size <= BUFFER_BYTES) {
        /* Short columns go end to end in a buffer, where each overwrites what the one before it spilled. */
        char buffer[BUFFER_BYTES + VECTOR_BYTES];
        const ptrdiff_t column = rows * size;
        const bool is_dense = plane.columns.target == column;
        const Plane out = {{1, 0, 0}, {columns, column, plane.columns.target}, 0, plane.target_ahead};
        plane.columns.target = column;
        plane.target_ahead = is_dense ? (uintptr_t)target + plane.target_ahead - (uintptr_t)buffer : 0;
        move_squares(plane, source, buffer, size, rows, side);
        if (is_dense) {
            memcpy(target, buffer, columns * column);
        } else {
            move_without_transposing(&out, buffer, target, column);
        }
    } else {
        return false;
    }
    return true;
}

/* Two rows whose elements go to the target by turns. */
INLINE void move_pairs(Plane plane, const char *source, char *target, int size) {
    const ptrdiff_t bytes = plane.columns.count * size;
    for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) {
        const ptrdiff_t at = least(i, bytes - VECTOR_BYTES);
        const char *first = source + at, *second = first + plane.rows.source;
        Vector pairs[2];
        fetch(first, plane.source_ahead);
        fetch(second, plane.source_ahead);
        fetch(target + 2 * at, plane.target_ahead);
        interleave(load(first), load(second), size, pairs);
        memcpy(target + 2 * at, pairs, sizeof pairs);
    }
}

/* Columns that lie together on both sides, but backwards in the source. */
INLINE void move_backwards(Plane plane, const char *source, char *target, int size) {
    const ptrdiff_t bytes = plane.rows.count * size;
    for (ptrdiff_t column = 0; column < plane.columns.count; column++) {
        for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) {
            const ptrdiff_t at = least(i, bytes - VECTOR_BYTES);
            const char *from = source + column * plane.columns.source - (at + VECTOR_BYTES - size);
            char *to = target + column * plane.columns.target + at;
            const Vector vector = reversed(load(from), size);
            fetch(from, plane.source_ahead);
            fetch(to, plane.target_ahead);
            memcpy(to, &vector, VECTOR_BYTES);
        }
    }
}

/* For a plane whose columns lie together in the target. Returns false, having done nothing, if vectors cannot help. */
INLINE bool move_vectors(const Plane *plane, const char *source, const char *source_end, char *target, int size) {
    const Side rows = plane->rows, columns = plane->columns;
    if (rows.source == -size && rows.count * size >= VECTOR_BYTES) {
        move_backwards(*plane, source, target, size);
        return true;
    }
    if (columns.source != size) return false;
    if (rows.count == 2 && columns.target == 2 * size && columns.count * size >= VECTOR_BYTES) {
        move_pairs(*plane, source, target, size);
        return true;
    }
    return transpose(*plane, source, source_end, target, size);
}

static void move_plane(const Plane *plane, const char *source, const char *source_end, char *target, ptrdiff_t size) {
    if (plane->rows.target == size) {
        if (size == 1 && move_vectors(plane, source, source_end, target, 1)) return;
        if (size == 2 && move_vectors(plane, source, source_end, target, 2)) return;
        if (size == 4 && move_vectors(plane, source, source_end, target, 4)) return;
        if (size == 8 && move_vectors(plane, source, source_end, target, 8)) return;
    }
    move_without_transposing(plane, source, target, size);
}

/* One-byte 3x3 kernels, to and from FRACTAL_Z. Their plane is so small that its sizes must be known to the compiler. */
#define TAPS 9
#define KERNELS 32

INLINE void fetch_kernels(const char *kernels, ptrdiff_t ahead, const char *taps, ptrdiff_t stride, ptrdiff_t beyond) {
    UNROLLED for (int at = 0; at < KERNELS * TAPS; at += CACHE_LINE) fetch(kernels + at, ahead);
    fetch(kernels + KERNELS * TAPS - 1, ahead);
    UNROLLED for (int tap = 0; tap < TAPS; tap++) fetch(taps + tap * stride, beyond);
}

/* It reads up to a vector past the last kernel. */
static void pack_kernels(const Plane *plane, const char *source, char *target) {
    const ptrdiff_t stride = plane->columns.target;
    fetch_kernels(source, plane->source_ahead, target, stride, plane->target_ahead);
    for (int first = 0; first < KERNELS; first += VECTOR_BYTES) {
        Vector square[VECTOR_BYTES];
        UNROLLED for (int i = 0; i < VECTOR_BYTES; i++) square[i] = load(source + (first + i) * TAPS);
        transpose_square(square, 1);
        UNROLLED for (int tap = 0; tap < TAPS; tap++) memcpy(target + tap * stride + first, &square[tap], VECTOR_BYTES);
    }
}

/* Each kernel overwrites what the one before it spilled. */
static void unpack_kernels(const Plane *plane, const char *source, char *target) {
    const ptrdiff_t stride = plane->rows.source;
    fetch_kernels(target, plane->target_ahead, source, stride, plane->source_ahead);
    for (int first = 0; first < KERNELS; first += VECTOR_BYTES) {
        Vector square[VECTOR_BYTES];
        UNROLLED for (int i = 0; i < VECTOR_BYTES; i++) square[i] = load(source + least(i, TAPS - 1) * stride + first);
        transpose_square(square, 1);
        UNROLLED for (int i = 0; i < VECTOR_BYTES; i++) {
            memcpy(target + (first + i) * TAPS, &square[i], i < VECTOR_BYTES - 1 ? VECTOR_BYTES : TAPS);
        }
    }
}

/* Where one plane lies. */
typedef struct {
    ptrdiff_t indices[MAX_LOOPS];
    ptrdiff_t source, target;
} Cursor;

static void seek(Cursor *cursor, const Nest *nest, ptrdiff_t plane) {
    cursor->source = cursor->target = 0;
    for (int level = nest->depth - 3; level >= 0; level--) {
        const Loop *loop = &nest->loops[level];
        ptrdiff_t turns = turns_of(loop), turn = plane % turns;
        cursor->indices[level] = turn == turns - 1 ? loop->last : turn * loop->step;
        cursor->source += cursor->indices[level] * loop->source;
        cursor->target += cursor->indices[level] * loop->target;
        plane /= turns;
    }
}

/* As an odometer turns. After the last plane comes the first. */
INLINE void advance(Cursor *cursor, const Nest *nest) {
    for (int level = nest->depth - 3; level >= 0; level--) {
        const Loop *loop = &nest->loops[level];
        ptrdiff_t index = cursor->indices[level];
        ptrdiff_t move = index < loop->last ? least(loop->step, loop->last - index) : -index;
        cursor->indices[level] += move;
        cursor->source += move * loop->source;
        cursor->target += move * loop->target;
        if (move > 0) return;
    }
}

void copy_planes(const Nest *nest, const char *source, const char *source_end, char *target, ptrdiff_t first,
                 ptrdiff_t stop) {
    const Loop columns = nest->loops[nest->depth - 2], rows = nest->loops[nest->depth - 1];
    Plane plane = {{columns.last + 1, columns.source, columns.target}, {rows.last + 1, rows.source, rows.target}, 0, 0};
    const bool of_bytes = nest->itemsize == 1 && rows.target == 1 && columns.source == 1;
    const bool packs = of_bytes && plane.rows.count == KERNELS && plane.columns.count == TAPS && rows.source == TAPS;
    const bool unpacks = of_bytes && plane.columns.count == KERNELS && plane.rows.count == TAPS && columns.target == TAPS;
    Cursor here, ahead;
    seek(&here, nest, first);
    seek(&ahead, nest, first + 1 + (AHEAD_BYTES - 1) / plane.columns.count / plane.rows.count / nest->itemsize);
    for (ptrdiff_t number = first; number < stop; number++) {
        plane.source_ahead = ahead.source - here.source;
        plane.target_ahead = ahead.target - here.target;
        const char *from = source + here.source;
        if (unpacks) {
            unpack_kernels(&plane, from, target + here.target);
        } else if (packs && source_end - from >= KERNELS * TAPS + VECTOR_BYTES) {
            pack_kernels(&plane, from, target + here.target);
        } else {
            move_plane(&plane, from, source_end, target + here.target, nest->itemsize);
        }
        advance(&here, nest);
        advance(&ahead, nest);
    }
}
