//! What the probes need to walk an interpreter's stack, and what they bring back.

/// The values of [`ScriptPlan::language`].
pub mod language {
    pub const PYTHON: u32 = 1;
    pub const RUBY: u32 = 2;
    pub const PERL: u32 = 3;
    pub const GO: u32 = 4;
    pub const PHP: u32 = 5;
}

/// Stands for a field that a version lacks.
pub const NO_FIELD: u32 = u32::MAX;
pub const MAX_SCRIPT_FRAMES: usize = 127;

crate::layout! {
    pub struct ScriptPlan {
        pub language: u32,
        /// The program that it is for.
        pub image: u32,
        pub collector: Collector,
        pub threads: ThreadList,
        pub python: PythonFields,
        pub ruby: RubyFields,
        pub perl: PerlFields,
        pub go: GoFields,
        pub php: PhpFields,
    }

    /// The addresses of the words that add up to its totals. Zero for none.
    pub struct Collector {
        pub counts: [u64; 3],
        pub times_ns: [u64; 2],
    }

    /// A list of groups, each with a list of threads: Python's interpreters, or Ruby's ractors.
    /// A list ends with null, or back at its head. Distances are from a list's nodes, and wrap.
    pub struct ThreadList {
        /// The address of the pointer to the first group.
        pub head: u64,
        pub next_group: u64,
        pub first_thread: u64,
        pub next_thread: u64,
        /// To a pointer that leads to the `pthread_t`. Zero if the thread has that itself.
        pub native_thread: u64,
        pub pthread: u64,
    }

    pub struct PythonFields {
        pub thread_cframe: u32,
        /// In the `_PyCFrame` where there is one, or else in the thread.
        pub current_frame: u32,
        pub cframe_previous: u32,
        pub frame_previous: u32,
        pub frame_code: u32,
        pub frame_instruction: u32,
        pub frame_is_entry: u32,
        pub frame_owner: u32,
        /// An owner from this value on marks a frame that only stands for a call from C.
        pub least_entry_owner: u32,
        /// Of a frame's arguments. `NO_FIELD` before 3.11, where a coroutine's frame is not marked.
        pub frame_locals: u32,
        /// Of the characters of an ASCII string.
        pub ascii_data: u32,
        pub unused: u32,
    }

    pub struct RubyFields {
        pub thread_context: u32,
        pub context_stack: u32,
        pub context_stack_words: u32,
        pub context_frame: u32,
        pub frame_bytes: u32,
        pub frame_pc: u32,
        pub frame_iseq: u32,
        pub frame_ep: u32,
        pub finish_flag: u32,
        pub c_frame_flag: u32,
    }

    pub struct PerlFields {
        /// The address of `PL_curinterp`, which is right only for the main thread.
        pub main_interpreter: u64,
        /// Stands for the interpreter in a build without threads. Otherwise 0.
        pub globals: u64,
        /// From the thread pointer to a block of thread-specific data, or 0 if unknown.
        pub key_block: u32,
        /// From there to the thread's interpreter.
        pub key_slot: u32,
        pub current_cop: u32,
        pub current_stack: u32,
        pub stack_contexts: u32,
        pub stack_top: u32,
        pub stack_previous: u32,
        pub context_bytes: u32,
        pub context_type: u32,
        pub context_cop: u32,
        pub context_sub: u32,
        pub context_return: u32,
        pub type_mask: u32,
        pub sub_type: u32,
    }

    pub struct GoFields {
        /// From the thread pointer to the running `g`. It wraps.
        pub running: u64,
        pub g_thread: u32,
        pub thread_goroutine: u32,
        pub g_pc: u32,
        pub g_bp: u32,
        pub span_start: u32,
        pub span_next_slot: u32,
        pub span_slots: u32,
        pub span_cache: u32,
        pub span_generation: u32,
        pub span_class: u32,
        pub span_slot_bytes: u32,
        pub unused: u32,
    }

    /// The span of a Go object, when the object was made.
    pub struct SpanState {
        pub generation: u32,
        pub class: u16,
        /// The slots that are handed out from this one on, before the next is sampled.
        pub slots_ahead: u16,
    }

    pub struct PhpFields {
        /// The address of the pointer to the innermost frame.
        pub current_frame: u64,
        pub frame_instruction: u32,
        pub frame_function: u32,
        /// Of the flags that say how it was called.
        pub frame_call: u32,
        pub frame_previous: u32,
        /// Of a frame that C called.
        pub top_flag: u32,
        pub closure_flag: u32,
        pub function_file: u32,
        pub function_code: u32,
        pub function_length: u32,
        pub instruction_bytes: u32,
        pub instruction_line: u32,
        pub unused: u32,
    }

    /// A function and a place in it, as addresses in the target.
    pub struct ScriptFrame {
        pub code: u64,
        pub position: u64,
    }

    /// Innermost frame first.
    pub struct ScriptStack {
        pub count: u64,
        /// Non-zero if the outermost frame was reached.
        pub is_whole: u64,
        pub frames: [ScriptFrame; MAX_SCRIPT_FRAMES + 1],
    }
}

impl ScriptFrame {
    /// The `code` of a mark that C called the frames before it. Its `position` is an address in
    /// that C function's frame, or 0 if none is known.
    pub const ENTRY: u64 = 1;
}

impl PhpFields {
    /// The `code` of a closure's frame.
    pub const CLOSURE: u64 = 2;
    /// A bit in the `code` of the frame that runs, unless that is a function in C.
    pub const INNERMOST: u64 = 4;
    const LINE_BITS: u32 = 20;
    const ALIGNMENT_BITS: u32 = 3;

    /// A frame's `position`, from the address of its file's name. A line that does not fit is unknown.
    #[inline(always)]
    pub const fn position(file: u64, line: u32) -> u64 {
        let line = if line >> Self::LINE_BITS == 0 { line as u64 } else { 0 };
        file >> Self::ALIGNMENT_BITS << Self::LINE_BITS | line
    }

    pub const fn place(position: u64) -> (u64, u32) {
        let line = position as u32 & ((1 << Self::LINE_BITS) - 1);
        (position >> Self::LINE_BITS << Self::ALIGNMENT_BITS, line)
    }
}
