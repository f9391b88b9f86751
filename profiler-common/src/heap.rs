//! What the allocator probes are told, and what they keep.

/// What a probed function does with its two arguments of interest.
pub mod action {
    /// `(size)`. It calls no other probed function, so only a sampled call's return matters.
    pub const MALLOC: u8 = 0;
    /// `(size)`. It may call other probed functions.
    pub const ALLOCATE: u8 = 1;
    /// `(count, size)`.
    pub const ALLOCATE_ARRAY: u8 = 2;
    /// `(size, out)`, and returns an error number.
    pub const ALLOCATE_INTO: u8 = 3;
    /// `(size, block)`.
    pub const REALLOCATE: u8 = 4;
    /// `(block)`.
    pub const RELEASE: u8 = 5;
    /// Not a function: a `ret` instruction of one that must not have a return probe.
    pub const EXIT: u8 = 6;
    /// `(count, size)`, probed at its first byte, where the block is still the first argument.
    pub const REALLOCATE_ARRAY: u8 = 7;
    /// Not a function: the place where Ruby makes an object. `(name of its class)`.
    pub const CREATE_OBJECT: u8 = 8;
    /// `(string, most bytes)`.
    pub const DUPLICATE: u8 = 9;
    /// Not a function: the allocator's own call of `free`, which is not to be counted. `(block)`.
    pub const OWN_RELEASE: u8 = 10;
    /// Not a function: the `ret` at which Go has a small object, and its span as a second result.
    pub const TAKE_SLOT: u8 = 11;
    /// Not a function: the `ret` at which Go has the span for a large object.
    pub const TAKE_SPAN: u8 = 12;
}

crate::layout! {
    /// The attach cookie of a uprobe.
    pub struct Cookie {
        /// Some kernels run every process's return probes on a shared library.
        pub process: u32,
        pub action: u8,
        /// Tells a tail call to another function from a second call to this one.
        pub function: u8,
        /// Where the arguments are at the probed instruction: two indexes into `pt_regs`.
        pub registers: u8,
        pub flags: u8,
    }

    /// An account of what probes have cost: one process's, or all of the host's.
    pub struct Budget {
        /// The time that must pass to pay for each nanosecond of cost. Zero for no limit.
        pub stretch: u64,
        /// How far `paid_at_ns` may run ahead of the clock.
        pub credit_ns: u64,
        /// When the cost so far will have been paid for. The probes write it.
        pub paid_at_ns: u64,
        /// The last time at which nothing was owed. The probes write it.
        pub owes_since_ns: u64,
    }

    /// The terms of one attachment of heap probes to a process.
    pub struct HeapPlan {
        /// Differs between attachments.
        pub epoch: u32,
        /// The thread that the probes are tied to, in memtide's namespace.
        pub anchor: u32,
        pub sample_bytes: u64,
        pub emulated_price_ns: u64,
        pub stepped_price_ns: u64,
        pub return_price_ns: u64,
        pub budget: Budget,
        /// Non-zero once the probes have reported the budget spent.
        pub spent: u64,
        /// Allocations less frees, from each thread's first allocation until then. It wraps.
        pub net_blocks: u64,
    }

    /// The state of a process whose mappings and faults are sampled.
    pub struct SuspectPlan {
        /// Resident pages when last seen, and those gained since the last sample.
        pub resident_pages: u64,
        pub gained_pages: u64,
        pub next_fault_ns: u64,
        /// When the stacks taken at `mmap` so far will have been paid for.
        pub paid_at_ns: u64,
        /// Its records since the ring last had room to spare.
        pub crowding_records: u64,
        /// Its own part of the losses: records of mappings or of its life, and all else.
        pub lost_records: u64,
        pub lost_samples: u64,
        /// The threads that it has started.
        pub new_threads: u64,
    }

    /// What a watchpoint's probe is told.
    pub struct WatchCookie {
        pub id: u32,
        /// Only a write of this value gets a stack. With zero, all do.
        pub stack_at_value: u32,
    }

    /// The state of a process whose stacks are sampled for `--profile`.
    pub struct ProfilePlan {
        /// One syscall in this many is sampled.
        pub odds: u64,
        pub sampled_at_ns: u64,
    }

    pub struct BlockKey {
        pub process: u32,
        pub image: u32,
        pub address: u64,
    }

    /// A sampled block that has not been seen freed.
    pub struct Block {
        pub size: u64,
        /// The time of its `Sample`, which holds its stack.
        pub born_ns: u64,
        pub sample_bytes: u64,
    }
}

impl Cookie {
    /// The kernel must single-step the probed instruction.
    pub const STEPPED: u8 = 1;
}

/// The bytes until the next sample: exponential with the given mean, from 32 random bits.
///
/// This is `-ln(u) * mean` in 16.16 fixed point, as the probes have no floating point.
#[inline(always)]
pub fn sample_gap(random: u32, mean: u64) -> u64 {
    const ONE: u64 = 1 << 16;
    const LN_2: u64 = 45_426;
    // Fits log2(1 + f) - f with a parabola that has the same mean.
    const BULGE: u64 = 22_532;

    let uniform = u64::from(random) + 1;
    let whole = u64::from(63 - uniform.leading_zeros());
    let fraction = ((uniform << 16) >> whole) - ONE;
    let log2 = whole * ONE + fraction + ((fraction * (ONE - fraction) * BULGE) >> 32);
    ((((32 * ONE - log2) * LN_2) >> 16) * mean) >> 16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_follow_the_exponential_distribution() {
        let mean = 8192.0;
        let draws =
            || (0..=u32::MAX).step_by(40_009).map(|random| (random, sample_gap(random, 8192)));
        for (random, gap) in draws() {
            let exact = -((f64::from(random) + 1.0) / 2f64.powi(32)).ln() * mean;
            assert!((gap as f64 - exact).abs() < mean * 0.01, "{gap} is far from {exact}");
        }
        let average = draws().map(|(_, gap)| gap as f64).sum::<f64>() / draws().count() as f64;
        assert!((average / mean - 1.0).abs() < 0.001, "{average}");
    }
}
