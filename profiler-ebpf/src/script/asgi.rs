//! Finds the request that the running asyncio task serves.
//!
//! An ASGI server hands its application a dict, the scope, which has the request's method and path.
//! The coroutines that it passes through are on the stack whenever the task runs, whichever event
//! loop runs it. The daemon takes the result only if it has seen such a request come in.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::{NO_FIELD, PATH_WORDS, PythonFields, language, request_fingerprint};

use super::python::{TAG_BITS, innermost_frame};
use super::{MAX_STEPS, plan_of};
use crate::process::Thread;
use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::{Current, WORD_BYTES};

const OWNED_BY_COROUTINE: u8 = 1;
const MAX_SCOPE_ENTRIES: u32 = 32;

// These are the same from 3.11 on.
const DICT_KEYS: u32 = 32;
const KEYS_LOG_INDEX_BYTES: u32 = 9;
const KEYS_INDICES: u64 = 32;
const BYTES_LENGTH: u32 = 16;
const BYTES_DATA: u64 = 32;

/// The request's fingerprint, or 0. Exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn running_request() -> u64 {
    let Some(thread) = Thread::find(Current::get().tid()) else { return 0 };
    let Some(plan) = plan_of(thread.process, thread.image) else { return 0 };
    let fields = &plan.python;
    if plan.language != language::PYTHON || fields.frame_locals == NO_FIELD {
        return 0;
    }
    let frame = innermost_frame(plan, &mut thread.script_thread);
    let mut search = ScopeSearch { fields, frame, entries: 0 };
    repeat(MAX_STEPS, &mut search);
    if search.entries == 0 { 0 } else { scope_fingerprint(search.entries, fields.ascii_data) }
}

struct ScopeSearch<'a> {
    fields: &'a PythonFields,
    frame: u64,
    entries: u64,
}

impl Walk for ScopeSearch<'_> {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let (fields, frame) = (self.fields, self.frame);
        if frame == 0 {
            return Step::Stop;
        }
        self.frame = read(frame, fields.frame_previous);
        if read::<u8>(frame, fields.frame_owner) != OWNED_BY_COROUTINE {
            return Step::Next;
        }
        // It is the first argument of a function, and the second of a method.
        let [first, second]: [u64; 2] = read(frame, fields.frame_locals);
        self.entries = scope_entries(first, fields.ascii_data);
        if self.entries == 0 {
            self.entries = scope_entries(second, fields.ascii_data);
        }
        if self.entries == 0 { Step::Next } else { Step::Stop }
    }
}

/// Its entries, if the object is a dict whose first key is that of a scope. Otherwise 0.
#[inline(always)]
fn scope_entries(object: u64, ascii_data: u32) -> u64 {
    let keys: u64 = read(object & !TAG_BITS, DICT_KEYS);
    let entries =
        keys.wrapping_add(KEYS_INDICES + (1 << (read::<u8>(keys, KEYS_LOG_INDEX_BYTES) % 32)));
    if read::<[u8; 5]>(read(entries, 0u32), ascii_data) == *b"type\0" { entries } else { 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn scope_fingerprint(entries: u64, ascii_data: u32) -> u64 {
    let mut search =
        KeySearch { entry: entries, ascii_data: ascii_data.into(), method: 0, path: 0 };
    repeat(MAX_SCOPE_ENTRIES, &mut search);
    let (mut words, bytes) = ([0; PATH_WORDS], read::<u32>(search.path, BYTES_LENGTH));
    let copied = core::hint::black_box(bytes).min(size_of_val(&words) as u32);
    let path = search.path.wrapping_add(BYTES_DATA);
    // SAFETY: the helper checks the address, and the array has room.
    let failed =
        unsafe { bpf_probe_read_user(words.as_mut_ptr().cast(), copied, path as *const _) };
    if failed != 0 || bytes == 0 {
        return 0;
    }
    request_fingerprint(read(search.method, ascii_data), &words, bytes.into())
}

struct KeySearch {
    entry: u64,
    ascii_data: u64,
    method: u64,
    path: u64,
}

impl Walk for KeySearch {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let [key, value]: [u64; 2] = read(self.entry, 0u32);
        self.entry += 2 * WORD_BYTES;
        let name: u64 = read(key, self.ascii_data);
        // Unlike `path`, this is as the client sent it.
        if name == u64::from_le_bytes(*b"raw_path") {
            self.path = value;
        } else if name << 8 == u64::from_le_bytes(*b"\0method\0") {
            self.method = value;
        }
        if self.path != 0 && self.method != 0 { Step::Stop } else { Step::Next }
    }
}
