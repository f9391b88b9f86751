//! The counters that the probes add to, and the daemon drains.

/// Threads of a process count in separate lanes, so that CPUs seldom share a cache line.
pub const LANES: u32 = 16;
pub const BUCKETS: usize = 32;
const FIRST_BUCKET_LOG2: u32 = 7;

/// The values of [`TallyKey::kind`].
pub mod tally_kind {
    pub const SYSCALL: u8 = 0;
    pub const SYSCALL_32_BIT: u8 = 1;
    pub const MALLOC: u8 = 2;
    pub const FREE: u8 = 3;
    /// Traced calls that got no record of their own.
    pub const UNLISTED: u8 = 4;
    pub const UNLISTED_32_BIT: u8 = 5;
}

/// Stands for every syscall number that no table has, so that a target cannot fill the map.
pub const UNKNOWN_SYSCALL: u32 = 1023;

/// What is counted. Maps hold it packed in one word, which is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TallyKey {
    pub process: u32,
    pub syscall: u32,
    pub errno: u16,
    pub kind: u8,
    pub lane: u8,
}

impl TallyKey {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        let Self { process, syscall, errno, kind, lane } = self;
        let small = u64::from(errno) << 10 | u64::from(kind) << 22 | u64::from(lane) << 25;
        u64::from(process) << 32 | small | u64::from(syscall)
    }

    pub fn unpack(word: u64) -> Self {
        Self {
            process: (word >> 32) as u32,
            syscall: word as u32 & 0x3ff,
            errno: (word >> 10) as u16 & 0xfff,
            kind: (word >> 22) as u8 & 0x7,
            lane: (word >> 25) as u8 & 0x7f,
        }
    }
}

crate::layout! {
    /// A place in the array that stands before the hash map. The first key to want it has it.
    pub struct TallySlot {
        pub key: u64,
        pub tally: Tally,
    }

    pub struct Tally {
        pub count: u64,
        /// For a syscall, its time. For the allocator, the price of the probes.
        pub total_ns: u64,
        pub max_ns: u64,
        /// The part of a syscall's time that it waited for work.
        pub idle_ns: u64,
        /// Bytes mapped or allocated, and bytes unmapped.
        pub gained: u64,
        pub released: u64,
        pub buckets: [u32; BUCKETS],
    }
}

/// The histogram bucket for a latency. The last one takes all that is longer.
#[inline(always)]
pub fn bucket_of(ns: u64) -> usize {
    let scaled = ns.saturating_sub(1) >> FIRST_BUCKET_LOG2;
    ((u64::BITS - scaled.leading_zeros()) as usize).min(BUCKETS - 1)
}

pub fn bucket_limit_ns(bucket: usize) -> u64 {
    1 << (FIRST_BUCKET_LOG2 + bucket as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_key_survives_packing() {
        let key = TallyKey {
            process: u32::MAX,
            syscall: UNKNOWN_SYSCALL,
            errno: 4095,
            kind: tally_kind::UNLISTED_32_BIT,
            lane: LANES as u8 - 1,
        };
        assert_eq!(TallyKey::unpack(key.pack()), key);
    }

    #[test]
    fn a_bucket_holds_its_limit_and_not_one_more() {
        assert_eq!(bucket_of(0), 0);
        for bucket in 0..BUCKETS - 1 {
            assert_eq!(bucket_of(bucket_limit_ns(bucket)), bucket);
            assert_eq!(bucket_of(bucket_limit_ns(bucket) + 1), bucket + 1);
        }
        assert_eq!(bucket_of(u64::MAX), BUCKETS - 1);
    }
}
