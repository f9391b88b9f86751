//! What memtide reads in Perl.

use std::path::Path;

use anyhow::Result;

use super::{Field, Stub, include_flag};

const TEXT: &str = r#"
#define PERL_CORE
#include "EXTERN.h"
#include "perl.h"
enum { CONTEXT_MASK = CXTYPEMASK, SUB_CONTEXT = CXt_SUB, VALUE_MASK = SVTYPEMASK };
enum { NAMED = CVf_NAMED, ARENA = PERL_ARENA_SIZE, NATIVE_CODE = CVf_ISXSUB };
enum { REFERENCE = SVf_ROK, WEAK = SVprv_WEAKREF, BLESSED = SVs_OBJECT, HASH_EXTRA = SVf_OOK };
enum { GLOB = SVpgv_GP, COPY_ON_WRITE = SVf_IsCOW };
"#;

#[rustfmt::skip]
const FRAME_FIELDS: &[Field] = &[
    ("stack_values", &["PERL_SI.si_stack"]),
    ("stack_contexts", &["PERL_SI.si_cxstack"]),
    ("stack_top", &["PERL_SI.si_cxix"]),
    ("stack_previous", &["PERL_SI.si_prev"]),
    ("context_bytes", &["sizeof(PERL_CONTEXT)"]),
    ("context_type", &["PERL_CONTEXT.cx_u.cx_blk.blku_type"]),
    ("context_cop", &["PERL_CONTEXT.cx_u.cx_blk.blku_oldcop"]),
    ("context_sub", &["PERL_CONTEXT.cx_u.cx_blk.blk_u.blku_sub.cv"]),
    ("context_return", &["PERL_CONTEXT.cx_u.cx_blk.blk_u.blku_sub.retop"]),
    ("context_type_mask", &["CONTEXT_MASK"]),
    ("sub_context", &["SUB_CONTEXT"]),
    ("cop_line", &["COP.cop_line"]),
    ("cop_file", &["COP.cop_file"]),
    ("value_body", &["SV.sv_any"]),
    ("value_flags", &["SV.sv_flags"]),
    ("value_type_mask", &["VALUE_MASK"]),
    ("sub_type", &["SVt_PVCV"]),
    ("sub_flags", &["XPVCV.xcv_flags"]),
    ("sub_named_flag", &["NAMED"]),
    ("sub_glob", &["XPVCV.xcv_gv_u"]),
    ("glob_name", &["XPVGV.xiv_u.xivu_namehek"]),
    ("key_text", &["HEK.hek_key"]),
    ("arena_bytes", &["ARENA"]),
];

#[rustfmt::skip]
const OBJECT_FIELDS: &[Field] = &[
    ("type_mask", &["VALUE_MASK"]),
    ("string_type", &["SVt_PV"]),
    ("magic_type", &["SVt_PVMG"]),
    ("regexp_type", &["SVt_REGEXP"]),
    ("glob_type", &["SVt_PVGV"]),
    ("lvalue_type", &["SVt_PVLV"]),
    ("array_type", &["SVt_PVAV"]),
    ("hash_type", &["SVt_PVHV"]),
    ("code_type", &["SVt_PVCV"]),
    ("format_type", &["SVt_PVFM"]),
    ("io_type", &["SVt_PVIO"]),
    ("magic_bytes", &["sizeof(XPVMG)"]),
    ("regexp_bytes", &["sizeof(struct regexp)"]),
    ("glob_bytes", &["sizeof(XPVGV)"]),
    ("lvalue_bytes", &["sizeof(XPVLV)"]),
    ("array_bytes", &["sizeof(XPVAV)"]),
    ("hash_bytes", &["sizeof(XPVHV)"]),
    ("code_bytes", &["sizeof(XPVCV)"]),
    ("io_bytes", &["sizeof(XPVIO)"]),
    ("hash_extra_bytes", &["sizeof(struct xpvhv_aux)"]),
    ("hash_extra_is_in_body", &["sizeof(struct xpvhv_with_aux) > 0", "0"]),
    ("reference_flag", &["REFERENCE"]),
    ("weak_flag", &["WEAK"]),
    ("blessed_flag", &["BLESSED"]),
    ("hash_extra_flag", &["HASH_EXTRA"]),
    ("glob_flag", &["GLOB"]),
    ("copy_on_write_flag", &["COPY_ON_WRITE"]),
    ("body_stash", &["XPVMG.xmg_stash"]),
    ("string_size", &["XPV.xpv_len_u"]),
    ("array_last", &["XPVAV.xav_fill"]),
    ("array_most", &["XPVAV.xav_max"]),
    ("array_block", &["XPVAV.xav_alloc"]),
    ("hash_keys", &["XPVHV.xhv_keys"]),
    ("hash_most", &["XPVHV.xhv_max"]),
    ("key_text", &["HEK.hek_key"]),
    ("slots_bytes", &["sizeof(GP)"]),
    ("slots_scalar", &["GP.gp_sv"]),
    ("slots_array", &["GP.gp_av"]),
    ("slots_hash", &["GP.gp_hv"]),
    ("code_flags", &["XPVCV.xcv_flags"]),
    ("native_code_flag", &["NATIVE_CODE"]),
    ("code_pads", &["XPVCV.xcv_padlist_u"]),
    ("pads_array", &["PADLIST.xpadl_arr"]),
    ("names_last", &["PADNAMELIST.xpadnl_fill"]),
    ("names_array", &["PADNAMELIST.xpadnl_alloc"]),
    ("name_text", &["PADNAME.xpadn_pv"]),
];

pub fn stub(core: &Path, scratch: &Path) -> Result<Stub> {
    // A Perl that was built against an old glibc asks for this.
    std::fs::write(scratch.join("xlocale.h"), "")?;
    let flags = vec![
        include_flag(core),
        include_flag(scratch),
        "-D_GNU_SOURCE".to_owned(),
        "-D_REENTRANT".to_owned(),
    ];
    let version = ["PERL_REVISION", "PERL_VERSION"];
    Ok(Stub {
        language: "perl",
        text: TEXT.to_owned(),
        flags,
        version,
        fields: [FRAME_FIELDS, OBJECT_FIELDS],
    })
}
