/* fmtcli.engine._native: takes the arguments from Python, checks them against their buffers, and releases the GIL. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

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

/* _native.pyi describes each of these. */
static PyMethodDef functions[] = {
    {"copy", copy, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fmtcli.engine._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
