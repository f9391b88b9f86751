//! What memtide reads in PHP.

use std::path::Path;

use super::{Field, Stub, include_flag};

const TEXT: &str = r#"
#include "php.h"
enum { TOP = ZEND_CALL_TOP, CLOSURE = ZEND_CALL_CLOSURE, STATIC = ZEND_ACC_STATIC };
enum { PACKED = HASH_FLAG_PACKED, UNINITIALIZED = HASH_FLAG_UNINITIALIZED };
enum { INDIRECT = PHP_VERSION_ID < 80200, FIRST_VARIABLE = ZEND_CALL_FRAME_SLOT * sizeof(zval) };
"#;

#[rustfmt::skip]
const FRAME_FIELDS: &[Field] = &[
    ("globals_frame", &["zend_executor_globals.current_execute_data"]),
    ("globals_stack", &["zend_executor_globals.vm_stack"]),
    ("globals_classes", &["zend_executor_globals.class_table"]),
    ("compiler_classes", &["zend_compiler_globals.class_table"]),
    ("frame_instruction", &["zend_execute_data.opline"]),
    ("frame_function", &["zend_execute_data.func"]),
    ("frame_call", &["zend_execute_data.This.u1"]),
    ("frame_previous", &["zend_execute_data.prev_execute_data"]),
    ("top_flag", &["TOP"]),
    ("closure_flag", &["CLOSURE"]),
    ("function_name", &["zend_op_array.function_name"]),
    ("function_class", &["zend_op_array.scope"]),
    ("function_file", &["zend_op_array.filename"]),
    ("function_code", &["zend_op_array.opcodes"]),
    ("function_length", &["zend_op_array.last"]),
    ("function_first_line", &["zend_op_array.line_start"]),
    ("function_last_line", &["zend_op_array.line_end"]),
    ("instruction_bytes", &["sizeof(zend_op)"]),
    ("instruction_line", &["zend_op.lineno"]),
    ("class_name", &["zend_class_entry.name"]),
];

#[rustfmt::skip]
const OBJECT_FIELDS: &[Field] = &[
    ("globals_frame", &["zend_executor_globals.current_execute_data"]),
    ("globals_stack", &["zend_executor_globals.vm_stack"]),
    ("globals_symbols", &["zend_executor_globals.symbol_table"]),
    ("globals_functions", &["zend_executor_globals.function_table"]),
    ("globals_classes", &["zend_executor_globals.class_table"]),
    ("globals_objects", &["zend_executor_globals.objects_store.object_buckets"]),
    ("globals_object_count", &["zend_executor_globals.objects_store.top"]),
    ("compiler_map", &["zend_compiler_globals.map_ptr_base"]),
    ("map_is_indirect", &["INDIRECT"]),
    ("packed_flag", &["PACKED"]),
    ("uninitialized_flag", &["UNINITIALIZED"]),
    ("packed_bytes", &["sizeof(*((HashTable *) 0)->arPacked)", "sizeof(Bucket)"]),
    ("object_handle", &["zend_object.handle"]),
    ("object_class", &["zend_object.ce"]),
    ("object_handlers", &["zend_object.handlers"]),
    ("object_table", &["zend_object.properties"]),
    ("object_properties", &["zend_object.properties_table"]),
    ("resource_data", &["zend_resource.ptr"]),
    ("class_name", &["zend_class_entry.name"]),
    ("class_property_count", &["zend_class_entry.default_properties_count"]),
    ("class_statics", &["zend_class_entry.static_members_table__ptr"]),
    ("class_properties", &["zend_class_entry.properties_info"]),
    ("class_methods", &["zend_class_entry.function_table"]),
    ("property_index", &["zend_property_info.offset"]),
    ("property_flags", &["zend_property_info.flags"]),
    ("property_class", &["zend_property_info.ce"]),
    ("static_flag", &["STATIC"]),
    ("function_name", &["zend_op_array.function_name"]),
    ("function_class", &["zend_op_array.scope"]),
    ("function_statics", &["zend_op_array.static_variables_ptr__ptr"]),
    ("function_variables", &["zend_op_array.vars"]),
    ("function_variable_count", &["zend_op_array.last_var"]),
    ("frame_function", &["zend_execute_data.func"]),
    ("frame_this", &["zend_execute_data.This"]),
    ("frame_previous", &["zend_execute_data.prev_execute_data"]),
    ("frame_variables", &["FIRST_VARIABLE"]),
];

pub fn stub(include: &Path) -> Stub {
    let folders = ["", "main", "Zend", "TSRM"].map(|folder| include_flag(&include.join(folder)));
    Stub {
        language: "php",
        text: TEXT.to_owned(),
        flags: folders.into_iter().chain(["-D_GNU_SOURCE".to_owned()]).collect(),
        version: ["PHP_MAJOR_VERSION", "PHP_MINOR_VERSION"],
        fields: [FRAME_FIELDS, OBJECT_FIELDS],
    }
}
