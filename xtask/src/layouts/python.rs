//! What memtide reads in CPython.

use std::path::Path;

use super::{Field, Stub, include_flag};

const TEXT: &str = r#"
#define Py_BUILD_CORE
#include "Python.h"
#if PY_MINOR_VERSION >= 11
#include "internal/pycore_frame.h"
#include "internal/pycore_dict.h"
enum { MANAGED_DICT = Py_TPFLAGS_MANAGED_DICT };
#else
#include "frameobject.h"
// Its header is not installed.
struct _dictkeysobject { Py_ssize_t dk_refcnt, dk_size, dk_lookup, dk_usable, dk_nentries; char dk_indices[]; };
#endif
#include "internal/pycore_pystate.h"
#if PY_MINOR_VERSION >= 9
#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#endif
#if PY_MINOR_VERSION >= 10
#include "internal/pycore_moduleobject.h"
#endif
enum { COLLECTED = Py_TPFLAGS_HAVE_GC, HEAP_TYPE = Py_TPFLAGS_HEAPTYPE };
enum { POOL = PY_MINOR_VERSION >= 10 ? 16384 : 4096 };
enum { INCREMENTAL = PY_MINOR_VERSION == 14 && PY_MICRO_VERSION < 5 };
#if PY_MINOR_VERSION >= 12
enum { PREHEADER = Py_TPFLAGS_PREHEADER, INTEGER_SHIFT = _PyLong_NON_SIZE_BITS };
#endif
#if PY_MINOR_VERSION >= 13
enum { INLINE_VALUES = Py_TPFLAGS_INLINE_VALUES };
#endif
typedef struct _gc_runtime_state Gc;
typedef struct gc_generation_stats Stats;
"#;

#[rustfmt::skip]
const FRAME_FIELDS: &[Field] = &[
    ("runtime_interpreters", &["_PyRuntimeState.interpreters.head"]),
    ("interpreter_next", &["PyInterpreterState.next"]),
    ("interpreter_threads", &["PyInterpreterState.threads.head", "PyInterpreterState.tstate_head"]),
    ("runtime_gc?", &["_PyRuntimeState.gc"]),
    ("interpreter_gc", &["PyInterpreterState.gc", "0"]),
    ("thread_next", &["PyThreadState.next"]),
    ("thread_interpreter", &["PyThreadState.interp"]),
    ("thread_id", &["PyThreadState.thread_id"]),
    // That of 3.10 has no frames.
    ("thread_cframe?", &["0 * sizeof(_PyCFrame) + (long) &((PyThreadState *) 0)->cframe"]),
    ("current_frame", &["_PyCFrame.current_frame", "PyThreadState.current_frame", "PyThreadState.frame"]),
    ("cframe_previous?", &["_PyCFrame.previous"]),
    ("frame_previous", &["_PyInterpreterFrame.previous", "PyFrameObject.f_back"]),
    ("frame_code", &["_PyInterpreterFrame.f_code", "_PyInterpreterFrame.f_executable", "PyFrameObject.f_code"]),
    ("frame_instruction", &["_PyInterpreterFrame.prev_instr", "_PyInterpreterFrame.instr_ptr", "PyFrameObject.f_lasti"]),
    ("frame_is_entry?", &["_PyInterpreterFrame.is_entry"]),
    ("frame_owner", &["_PyInterpreterFrame.owner", "0"]),
    ("least_entry_owner?", &["FRAME_OWNED_BY_INTERPRETER", "FRAME_OWNED_BY_CSTACK"]),
    ("object_type", &["PyObject.ob_type"]),
    ("type_basic_size", &["PyTypeObject.tp_basicsize"]),
    ("code_name", &["PyCodeObject.co_qualname", "PyCodeObject.co_name"]),
    ("code_file", &["PyCodeObject.co_filename"]),
    ("code_first_line", &["PyCodeObject.co_firstlineno"]),
    ("code_lines", &["PyCodeObject.co_linetable", "PyCodeObject.co_lnotab"]),
    ("code_bytes", &["PyCodeObject.co_code_adaptive", "sizeof(PyCodeObject)"]),
    ("bytes_length", &["PyVarObject.ob_size"]),
    ("bytes_data", &["PyBytesObject.ob_sval"]),
    ("string_length", &["PyASCIIObject.length"]),
    ("string_state", &["PyASCIIObject.state"]),
    ("ascii_data", &["sizeof(PyASCIIObject)"]),
    ("compact_data", &["sizeof(PyCompactUnicodeObject)"]),
    ("gc_bytes", &["sizeof(Gc)"]),
    ("gc_young", &["Gc.generations", "Gc.young"]),
    ("gc_young_pointer?", &["Gc.generation0"]),
    ("gc_young_objects", &["Gc.generations[0].count", "Gc.young.count"]),
    ("gc_stats", &["Gc.generation_stats"]),
    // From 3.15 that is a pointer to rings of running totals.
    ("ring_young_bytes?", &["sizeof(struct gc_young_stats_buffer)"]),
    ("ring_old_bytes?", &["sizeof(struct gc_old_stats_buffer)"]),
    ("stats_bytes", &["sizeof(Stats)"]),
    ("stats_collections", &["Stats.collections"]),
    ("stats_seconds?", &["Stats.duration"]),
    // From 3.13 the runtime states the offsets that a patch release may move. These lead there.
    ("stated_interpreters?", &["_PyRuntimeState.debug_offsets.runtime_state.interpreters_head"]),
    ("stated_next?", &["_PyRuntimeState.debug_offsets.interpreter_state.next"]),
    ("stated_threads?", &["_PyRuntimeState.debug_offsets.interpreter_state.threads_head"]),
    ("stated_gc?", &["_PyRuntimeState.debug_offsets.interpreter_state.gc"]),
    ("stated_gc_bytes?", &["_PyRuntimeState.debug_offsets.gc.size"]),
    ("stated_thread_id?", &["_PyRuntimeState.debug_offsets.thread_state.thread_id"]),
    ("stated_frame?", &["_PyRuntimeState.debug_offsets.thread_state.current_frame"]),
];

#[rustfmt::skip]
const OBJECT_FIELDS: &[Field] = &[
    ("type_name", &["PyTypeObject.tp_name"]),
    ("type_basic_size", &["PyTypeObject.tp_basicsize"]),
    ("type_item_size", &["PyTypeObject.tp_itemsize"]),
    ("type_flags", &["PyTypeObject.tp_flags"]),
    ("type_base", &["PyTypeObject.tp_base"]),
    ("type_dict", &["PyTypeObject.tp_dict"]),
    ("collected_flag", &["COLLECTED"]),
    ("heap_type_flag", &["HEAP_TYPE"]),
    ("preheader_flags", &["PREHEADER", "MANAGED_DICT", "0"]),
    ("inline_values_flag", &["INLINE_VALUES", "0"]),
    ("integer_length_shift", &["INTEGER_SHIFT", "0"]),
    ("string_state", &["PyASCIIObject.state"]),
    ("ascii_data", &["sizeof(PyASCIIObject)"]),
    ("compact_data", &["sizeof(PyCompactUnicodeObject)"]),
    ("bytearray_size", &["PyByteArrayObject.ob_alloc"]),
    ("bytearray_data", &["PyByteArrayObject.ob_bytes"]),
    ("list_items", &["PyListObject.ob_item"]),
    ("list_size", &["PyListObject.allocated"]),
    ("set_mask", &["PySetObject.mask"]),
    ("set_table", &["PySetObject.table"]),
    ("dict_keys", &["PyDictObject.ma_keys"]),
    ("dict_values", &["PyDictObject.ma_values"]),
    ("keys_size", &["PyDictKeysObject.dk_log2_size", "PyDictKeysObject.dk_size"]),
    ("keys_log_index_bytes?", &["PyDictKeysObject.dk_log2_index_bytes"]),
    ("keys_kind?", &["PyDictKeysObject.dk_kind"]),
    ("keys_entry_count", &["PyDictKeysObject.dk_nentries"]),
    ("keys_indices", &["PyDictKeysObject.dk_indices"]),
    ("module_dict", &["PyModuleObject.md_dict", "sizeof(PyObject)"]),
    ("pool_bytes", &["POOL"]),
];

pub fn stub(include: &Path) -> Stub {
    Stub {
        language: "python",
        text: TEXT.to_owned(),
        flags: ["", "internal", "internal/mimalloc"]
            .map(|it| include_flag(&include.join(it)))
            .into(),
        version: ["PY_MAJOR_VERSION", "PY_MINOR_VERSION"],
        fields: [FRAME_FIELDS, OBJECT_FIELDS],
    }
}
