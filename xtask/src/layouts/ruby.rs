//! What memtide reads in Ruby.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Field, Stub, include_flag};
use crate::host;

const HEADERS: &str = r#"
#include "constant.h"
#include "internal/class.h"
#include "internal/hash.h"
#include "internal/struct.h"
#include "iseq.h"
"#;
const TYPES: &str = r#"
#include "ruby/version.h"
typedef struct rb_iseq_constant_body Body;
typedef struct rb_objspace Heap;
"#;

#[rustfmt::skip]
const FRAME_FIELDS: &[Field] = &[
    ("vm_ractors", &["rb_vm_t.ractor.set"]),
    ("vm_main_thread", &["rb_vm_t.ractor.main_thread"]),
    ("vm_heap", &["rb_vm_t.objspace", "rb_vm_t.gc.objspace"]),
    ("ractor_node", &["rb_ractor_t.vmlr_node"]),
    ("ractor_threads", &["rb_ractor_t.threads.set"]),
    ("thread_node", &["rb_thread_t.lt_node"]),
    ("thread_vm", &["rb_thread_t.vm"]),
    ("thread_context", &["rb_thread_t.ec"]),
    ("thread_native?", &["rb_thread_t.nt"]),
    ("thread_id", &["rb_thread_t.thread_id", "struct rb_native_thread.thread_id"]),
    ("context_stack", &["rb_execution_context_t.vm_stack"]),
    ("context_stack_words", &["rb_execution_context_t.vm_stack_size"]),
    ("context_frame", &["rb_execution_context_t.cfp"]),
    ("frame_bytes", &["sizeof(rb_control_frame_t)"]),
    ("frame_pc", &["rb_control_frame_t.pc"]),
    ("frame_iseq", &["rb_control_frame_t.iseq"]),
    ("frame_ep", &["rb_control_frame_t.ep"]),
    ("finish_flag", &["VM_FRAME_FLAG_FINISH"]),
    ("c_frame_flag", &["VM_FRAME_FLAG_CFRAME"]),
    ("iseq_body", &["rb_iseq_t.body"]),
    ("body_words", &["Body.iseq_size"]),
    ("body_code", &["Body.iseq_encoded"]),
    ("body_path", &["Body.location.pathobj"]),
    ("body_label", &["Body.location.label"]),
    ("body_entries", &["Body.insns_info.body"]),
    ("body_entry_count", &["Body.insns_info.size"]),
    ("body_rank_table", &["Body.insns_info.succ_index_table"]),
    ("entry_bytes", &["sizeof(struct iseq_insn_info_entry)"]),
    ("entry_line", &["struct iseq_insn_info_entry.line_no"]),
    ("type_mask", &["RUBY_T_MASK"]),
    ("string_type", &["RUBY_T_STRING"]),
    ("string_on_heap_flag", &["RSTRING_NOEMBED"]),
    ("string_pointer", &["struct RString.as.heap.ptr"]),
    ("string_embedded", &["struct RString.as.embed.ary"]),
    ("array_type", &["RUBY_T_ARRAY"]),
    ("array_embedded_flag", &["RARRAY_EMBED_FLAG"]),
    ("array_pointer", &["struct RArray.as.heap.ptr"]),
    ("array_embedded", &["struct RArray.as.ary"]),
    // Only the source has the collector's own types.
    ("heap_collections?", &["Heap.profile.count"]),
    ("heap_major_collections?", &["Heap.profile.major_gc_count"]),
    ("heap_old_objects?", &["Heap.rgengc.old_objects"]),
    ("heap_marking_ns?", &["Heap.profile.marking_time_ns", "Heap.profile.total_time_ns"]),
    ("heap_sweeping_ns?", &["Heap.profile.sweeping_time_ns"]),
    ("page_record_bytes?", &["sizeof(struct heap_page)"]),
    ("mark_chunk_bytes?", &["sizeof(stack_chunk_t)"]),
];

#[rustfmt::skip]
const OBJECT_FIELDS: &[Field] = &[
    ("type_mask", &["RUBY_T_MASK"]),
    ("object_type", &["RUBY_T_OBJECT"]),
    ("class_type", &["RUBY_T_CLASS"]),
    ("module_type", &["RUBY_T_MODULE"]),
    ("string_type", &["RUBY_T_STRING"]),
    ("array_type", &["RUBY_T_ARRAY"]),
    ("hash_type", &["RUBY_T_HASH"]),
    ("struct_type", &["RUBY_T_STRUCT"]),
    ("internal_type", &["RUBY_T_IMEMO"]),
    ("included_type", &["RUBY_T_ICLASS"]),
    ("zombie_type", &["RUBY_T_ZOMBIE"]),
    ("moved_type", &["RUBY_T_MOVED"]),
    ("old_flags", &["RUBY_FL_PROMOTED"]),
    ("shared_flag", &["RUBY_ELTS_SHARED"]),
    ("singleton_flag", &["RUBY_FL_SINGLETON"]),
    ("string_on_heap_flag", &["RSTRING_NOEMBED"]),
    ("string_pointer", &["struct RString.as.heap.ptr"]),
    ("string_capacity", &["struct RString.as.heap.aux.capa"]),
    ("string_embedded", &["struct RString.as.embed.ary"]),
    ("array_embedded_flag", &["RARRAY_EMBED_FLAG"]),
    ("array_length_mask", &["RARRAY_EMBED_LEN_MASK"]),
    ("array_length", &["struct RArray.as.heap.len"]),
    ("array_capacity", &["struct RArray.as.heap.aux.capa"]),
    ("array_pointer", &["struct RArray.as.heap.ptr"]),
    ("object_embedded_flag?", &["ROBJECT_EMBED"]),
    ("object_heap_flag?", &["ROBJECT_HEAP"]),
    ("object_count?", &["struct RObject.as.heap.numiv"]),
    ("object_pointer", &["struct RObject.as.heap.ivptr", "struct RObject.as.heap.fields"]),
    ("struct_length_mask", &["RSTRUCT_EMBED_LEN_MASK"]),
    ("struct_length", &["struct RStruct.as.heap.len"]),
    ("struct_pointer", &["struct RStruct.as.heap.ptr"]),
    ("hash_table_flag", &["RHASH_ST_TABLE_FLAG"]),
    ("hash_bound_mask", &["RHASH_AR_TABLE_BOUND_MASK"]),
    ("hash_pointer?", &["struct RHash.as.st"]),
    ("hash_bytes", &["sizeof(struct RHash)"]),
    ("table_entry_power", &["st_table.entry_power"]),
    ("table_bin_power", &["st_table.bin_power"]),
    ("table_bin_size_power", &["st_table.size_ind"]),
    ("table_bins", &["st_table.bins"]),
    ("table_entries_bound", &["st_table.entries_bound"]),
    ("table_entries", &["st_table.entries"]),
    ("class_super", &["struct RClass.super"]),
    ("class_pointer?", &["struct RClass.ptr"]),
    ("class_bytes", &["sizeof(struct RClass)"]),
    ("class_constants", &["rb_classext_t.const_tbl"]),
    ("class_most_variables?", &["rb_classext_t.max_iv_count"]),
    ("context_locals", &["rb_execution_context_t.local_storage"]),
    ("constant_value", &["rb_const_entry_t.value"]),
];

pub fn stub(ruby: &Path, source: Option<&Path>, scratch: &Path) -> Result<Stub> {
    let evaluate = |code| host::read(Command::new(ruby).args(["-e", code]));
    let configured = evaluate("print RbConfig::CONFIG['rubyarchhdrdir']")?;
    let mut flags = vec!["-DRUBY_EXPORT".to_owned(), format!("-I{configured}")];
    let text = match source {
        Some(source) => {
            flags.extend([scratch, source, &source.join("include")].map(include_flag));
            from_source(ruby, source, scratch)?
        }
        None => {
            flags.push(format!("-I{}", evaluate("print RbConfig::CONFIG['rubyhdrdir']")?));
            format!("#include \"rb_mjit_min_header-{}.h\"", evaluate("print RUBY_VERSION")?)
        }
    };
    let version = ["RUBY_API_VERSION_MAJOR", "RUBY_API_VERSION_MINOR"];
    Ok(Stub {
        language: "ruby",
        text: text + TYPES,
        flags,
        version,
        fields: [FRAME_FIELDS, OBJECT_FIELDS],
    })
}

/// The collector's file, up to the last type of interest. The rest needs a configured tree.
fn from_source(ruby: &Path, source: &Path, scratch: &Path) -> Result<String> {
    for (header, generator) in [
        ("id.h", ["tool/generic_erb.rb", "template/id.h.tmpl"]),
        ("probes.h", ["tool/gen_dummy_probes.rb", "probes.d"]),
    ] {
        let text = host::read(Command::new(ruby).args(generator).current_dir(source))?;
        fs::write(scratch.join(header), text + "\n")?;
    }
    // From 3.4 the collector is a module, which knows nothing of the VM.
    let (collector, before) = match fs::read_to_string(source.join("gc/default/default.c")) {
        Ok(module) => (module, "#include \"vm_core.h\"\n#include \"ractor_core.h\"\n"),
        Err(_) => (fs::read_to_string(source.join("gc.c"))?, ""),
    };
    let page = collector.find("\nstruct heap_page {");
    let end = page.and_then(|page| Some(page + collector[page..].find("\n};")?));
    let types = &collector[..end.context("the collector has no struct heap_page")?];
    Ok(format!("{before}{types}\n}};\n{HEADERS}"))
}
