/* fmtcli.engine._native: takes the arguments from Python, checks them against their buffers, and releases the GIL. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <unistd.h>

#include "native.h"

static PyObject *refuse(const char *cause) {
    PyErr_SetString(PyExc_ValueError, cause);
    return NULL;
}

/* Whether every element that the nest visits on one side lies within `length` bytes. */
static bool stays_within(const Nest *nest, bool is_target, ptrdiff_t offset, ptrdiff_t length) {
    ptrdiff_t lowest = offset, highest = offset;
    for (int level = 0; level < nest->depth; level++) {
        const Loop *loop = &nest->loops[level];
        ptrdiff_t reach;
        if (__builtin_mul_overflow(loop->last, is_target ? loop->target : loop->source, &reach)) return false;
        ptrdiff_t *end = reach < 0 ? &lowest : &highest;
        if (__builtin_add_overflow(*end, reach, end)) return false;
    }
    return lowest >= 0 && highest <= length - nest->itemsize;
}

/* Fills in the nest's loops. Returns the number of its planes, or -1 if it is malformed. */
static ptrdiff_t read_loops(Nest *nest, const char *loops, size_t length) {
    if (length % sizeof(Loop) || length < 2 * sizeof(Loop) || length > sizeof nest->loops) return -1;
    memcpy(nest->loops, loops, length);
    nest->depth = length / sizeof(Loop);
    ptrdiff_t planes = 1, bytes = nest->itemsize;
    for (int level = 0; level < nest->depth; level++) {
        const Loop *loop = &nest->loops[level];
        bool is_in_plane = level >= nest->depth - 2;
        if (loop->last < 0 || loop->last == PTRDIFF_MAX || loop->step < 1 || (is_in_plane && loop->step > 1)) return -1;
        if (__builtin_mul_overflow(bytes, turns_of(loop), &bytes) || bytes < 1) return -1;
        if (!is_in_plane) planes *= turns_of(loop);
    }
    return planes;
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Nest nest;
    const char *loops, *fault = NULL;
    Py_ssize_t loops_length, source_offset, target_offset, first, stop;
    Py_buffer source, target;
    if (!PyArg_ParseTuple(arguments, "y#ny*nw*nnn", &loops, &loops_length, &nest.itemsize, &source, &source_offset,
                          &target, &target_offset, &first, &stop))
        return NULL;
    ptrdiff_t planes = read_loops(&nest, loops, loops_length);
    if (first < 0 || first > stop || stop > planes) {
        fault = "the plan is malformed, or has no such planes";
    } else if (!stays_within(&nest, false, source_offset, source.len)) {
        fault = "the plan reads outside its source";
    } else if (!stays_within(&nest, true, target_offset, target.len)) {
        fault = "the plan writes outside its target";
    } else {
        const char *from = source.buf;
        Py_BEGIN_ALLOW_THREADS;
        copy_planes(&nest, from + source_offset, from + source.len, (char *)target.buf + target_offset, first, stop);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    return fault ? refuse(fault) : Py_NewRef(Py_None);
}

/* How many values of a kind fill a buffer, or -1. */
static ptrdiff_t count_of(const Py_buffer *buffer, int kind) {
    return kind < 0 || kind >= KIND_COUNT || buffer->len % size_of(kind) ? -1 : buffer->len / size_of(kind);
}

static const char UNEQUAL[] = "the buffers do not hold the same number of elements";

static PyObject *cast(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer source, target;
    int from, to;
    if (!PyArg_ParseTuple(arguments, "y*iw*i", &source, &from, &target, &to)) return NULL;
    ptrdiff_t count = count_of(&source, from);
    bool fits = count >= 0 && count == count_of(&target, to), is_done = false;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        is_done = cast_values(source.buf, from, target.buf, to, count);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    return fits ? PyBool_FromLong(is_done) : refuse(UNEQUAL);
}

static bool is_size(int size) { return size == 1 || size == 2 || size == 4; }

static PyObject *look_up(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer source, table, target;
    int from, to;
    if (!PyArg_ParseTuple(arguments, "y*iy*w*i", &source, &from, &table, &target, &to)) return NULL;
    bool fits = is_size(from) && is_size(to) && source.len / from == target.len / to, is_done = false;
    fits = fits && table.len == 4 << 8 * least(from, 2);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        is_done = look_up_values(source.buf, from, table.buf, target.buf, to, source.len / from);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&table);
    PyBuffer_Release(&target);
    return fits ? PyBool_FromLong(is_done) : refuse(UNEQUAL);
}

static int64_t largest_index(const Stored32 *indices, ptrdiff_t count) {
    uint32_t most = 0;
    for (ptrdiff_t i = 0; i < count; i++) most = indices[i] > most ? indices[i] : most;
    return most;
}

static bool is_form(Form form) {
    bool is_float = form.fraction_bits > 0 && form.fraction_bits < form.bits && form.bias < 127;
    return (form.bits == 4 || form.bits == 8) && form.bias >= 0 && (is_float || !form.fraction_bits);
}

static PyObject *scale(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer codes, scales, zeros, rows, groups, target;
    Form form;
    int kind;
    if (!PyArg_ParseTuple(arguments, "y*(iiii)y*y*y*y*w*i", &codes, &form.bits, &form.fraction_bits, &form.bias,
                          &form.flipped, &scales, &zeros, &rows, &groups, &target, &kind))
        return NULL;
    const Scaling job = {codes.buf,  form,         scales.buf,     zeros.buf,  rows.buf,
                         groups.buf, rows.len / 4, groups.len / 4, target.buf, kind};
    ptrdiff_t count;
    bool fits = !__builtin_mul_overflow(job.row_count, job.column_count, &count) && count == codes.len;
    fits = fits && count == count_of(&target, kind) && is_form(form) && zeros.len == scales.len;
    fits = fits && largest_index(job.rows, job.row_count) + largest_index(job.groups, job.column_count) < scales.len / 4;
    bool is_done = false;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        is_done = scale_values(&job);
        Py_END_ALLOW_THREADS;
    }
    Py_buffer *buffers[] = {&codes, &scales, &zeros, &rows, &groups, &target};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) PyBuffer_Release(buffers[i]);
    return fits ? PyBool_FromLong(is_done) : refuse("the codes, their scales and the target do not fit together");
}

static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer a, b, wrong;
    int a_kind, b_kind;
    double atol, rtol;
    if (!PyArg_ParseTuple(arguments, "y*iy*iddw*", &a, &a_kind, &b, &b_kind, &atol, &rtol, &wrong)) return NULL;
    bool fits = count_of(&a, a_kind) == wrong.len && count_of(&b, b_kind) == wrong.len;
    Figures found = {0};
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        found = measure_values(&(Comparison){a.buf, b.buf, a_kind, b_kind, atol, rtol, wrong.buf}, wrong.len);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&a);
    PyBuffer_Release(&b);
    PyBuffer_Release(&wrong);
    if (!fits) return refuse(UNEQUAL);
    return Py_BuildValue("dddddnd", found.ab, found.aa, found.bb, found.squared_error, found.max_abs_error,
                         found.max_abs_offset, found.max_rel_error);
}

static PyObject *repack(PyObject *arguments, bool spreads) {
    Py_buffer source, target;
    int bits;
    if (!PyArg_ParseTuple(arguments, "y*w*i", &source, &target, &bits)) return NULL;
    ptrdiff_t bytes = spreads ? source.len : target.len, codes = spreads ? target.len : source.len;
    bool fits = (bits == 4 || bits == 2) && codes % (8 / bits) == 0 && codes / (8 / bits) == bytes;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        (spreads ? spread_bits : gather_bits)(source.buf, target.buf, bytes, bits);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    return fits ? Py_NewRef(Py_None) : refuse(UNEQUAL);
}

static PyObject *spread(PyObject *Py_UNUSED(module), PyObject *arguments) { return repack(arguments, true); }
static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *arguments) { return repack(arguments, false); }

static PyObject *pair(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer source, target;
    Py_ssize_t row;
    if (!PyArg_ParseTuple(arguments, "y*w*n", &source, &target, &row)) return NULL;
    bool fits = source.len == target.len && row > 0 && row <= source.len / 2 && source.len % (2 * row) == 0;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        pair_nibbles(source.buf, target.buf, source.len, row);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    return fits ? Py_NewRef(Py_None) : refuse(UNEQUAL);
}

/* From Python, threads that each make thousands of small reads would queue for the GIL after every one. */
static PyObject *read_runs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    Py_buffer memory;
    const char *offsets;
    Py_ssize_t offsets_length, length, done = 0;
    if (!PyArg_ParseTuple(arguments, "iw*y#n", &descriptor, &memory, &offsets, &offsets_length, &length)) return NULL;
    ptrdiff_t count = length > 0 ? least(memory.len / length, offsets_length / sizeof(int64_t)) : 0;
    Py_BEGIN_ALLOW_THREADS;
    for (; done < count; done++) {
        int64_t offset;
        memcpy(&offset, offsets + done * sizeof offset, sizeof offset);
        if (pread(descriptor, (char *)memory.buf + done * length, length, offset) != length) break;
    }
    Py_END_ALLOW_THREADS;
    PyBuffer_Release(&memory);
    return PyLong_FromSsize_t(done);
}

static PyObject *fold(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data;
    unsigned int state;
    char rest[CRC_BLOCK];
    bool is_folded;
    if (!PyArg_ParseTuple(arguments, "y*I", &data, &state)) return NULL;
    Py_BEGIN_ALLOW_THREADS;
    is_folded = fold_crc(data.buf, data.len / CRC_BLOCK, state, rest);
    Py_END_ALLOW_THREADS;
    PyBuffer_Release(&data);
    return PyBytes_FromStringAndSize(rest, is_folded ? CRC_BLOCK : 0);
}

/* `Extension` in native.py describes each of these. */
static PyMethodDef functions[] = {
    {"copy", copy, METH_VARARGS, NULL},
    {"cast", cast, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {"scale", scale, METH_VARARGS, NULL},
    {"measure", measure, METH_VARARGS, NULL},
    {"spread", spread, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"fold_crc", fold, METH_VARARGS, NULL},
    {"pair", pair, METH_VARARGS, NULL},
    {"read_runs", read_runs, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED}, /* the module has no state */
#endif
    {0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fmtcli.engine._native", .m_methods = functions,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
