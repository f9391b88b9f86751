//! What crosses the control ring: all that can call for heap probes to be detached.

/// The values of [`Signal::kind`].
pub mod signal_kind {
    pub const BUDGET_SPENT: u32 = 0;
    /// The thread that the probes are tied to has ended.
    pub const ANCHOR_LOST: u32 = 1;
    /// A new child has inherited the breakpoints.
    pub const CHILD_FORKED: u32 = 2;
    /// That child has called `exec` or ended, and its breakpoints went with its memory.
    pub const CHILD_LEFT: u32 = 3;
}

crate::layout! {
    pub struct Signal {
        pub kind: u32,
        /// The probed process's number.
        pub process: u32,
        /// A child's number, or zero.
        pub child: u32,
        pub unused: u32,
        pub time_ns: u64,
    }
}
