//! The variants of the busy program.

pub struct Case {
    pub name: &'static str,
    /// For `busy.c`.
    pub options: &'static str,
    /// A library to preload.
    pub allocator: Option<&'static str>,
    pub processes: usize,
    /// `None` where no site leaks.
    pub leaking_function: Option<&'static str>,
    /// Whether it allocates little until it is probed, and then at its full pace.
    pub storm: bool,
    pub flags: &'static str,
    pub runs: usize,
}

const WAITING: Case = Case {
    name: "waiting",
    options: "",
    allocator: None,
    processes: 1,
    leaking_function: Some("leak_record"),
    storm: false,
    flags: "--heap auto --window 15s",
    runs: 5,
};

pub const ALL: &[Case] = &[
    Case { name: "computing", options: "spin", runs: 20, ..WAITING },
    Case {
        name: "unprobed",
        options: "spin",
        flags: "--heap off --window 15s",
        leaking_function: None,
        runs: 2,
        ..WAITING
    },
    WAITING,
    Case { name: "eight-threads", options: "threads", ..WAITING },
    Case { name: "jemalloc", allocator: Some("libjemalloc.so.2"), ..WAITING },
    Case { name: "tcmalloc", allocator: Some("libtcmalloc_minimal.so.4"), ..WAITING },
    Case { name: "mimalloc", allocator: Some("libmimalloc.so.2"), ..WAITING },
    Case { name: "identical-blocks", options: "identical", ..WAITING },
    Case {
        name: "leaks-and-recycles",
        options: "recycles",
        leaking_function: Some("queue_record"),
        ..WAITING
    },
    Case { name: "unrelated-growth", options: "unrelated", leaking_function: None, ..WAITING },
    Case {
        name: "storm",
        options: "light",
        storm: true,
        // Frequent reports only tell the benchmark when to start the storm.
        flags: "--heap auto --window 15s --interval 1s",
        ..WAITING
    },
    Case { name: "eight-workers", processes: 8, runs: 1, ..WAITING },
];

impl Case {
    pub fn computes(&self) -> bool {
        self.options == "spin"
    }
}
