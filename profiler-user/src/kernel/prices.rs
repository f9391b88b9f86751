//! Measures what a uprobe costs on this host, by probing memtide itself.
//!
//! The trap is most of the price, it varies tenfold between hosts, and no probe can time it.

use std::fs::File;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::uprobes::Uprobes;
use super::x86_64::DECOYS;
use crate::model::ids::{Address, FileOffset, Pid, ProcessId};
use crate::model::plan::{Action, Placement, Prices, Register, Subject};

const ROUNDS: usize = 15;
const CALLS_PER_ROUND: u32 = 32;
/// The probes give up early on memtide, which is no target. This is the work that they skip.
const PROGRAM_WORK: Duration = Duration::from_nanos(150);

/// Where the functions to probe are in this process.
pub fn decoys() -> [Address; 3] {
    DECOYS.map(|decoy| Address(decoy as usize as u64))
}

/// `offsets` are those of [`decoys`] in memtide's own `executable`.
pub fn measure(
    uprobes: &Uprobes,
    executable: &File,
    offsets: [FileOffset; 3],
    return_probes: bool,
) -> Result<Prices> {
    let placement = |index: usize| Placement {
        offset: offsets[index],
        action: Action::Exit,
        function: 0,
        arguments: [Register::default(); 2],
        stepped: false,
        return_probe: index == 2 && return_probes,
        hot: false,
    };
    let pid = Pid(std::process::id());
    let subject = Subject { process: ProcessId(0), pid, thread: pid };
    let mut links = Vec::new();
    uprobes.attach(subject, executable, &[0, 1, 2].map(placement), false, &mut |link| {
        links.push(link);
        true
    })?;
    let [emulated, stepped, with_return] = DECOYS.map(time);
    let _ = thread::Builder::new().spawn(move || drop(links));
    Ok(Prices {
        emulated: emulated + PROGRAM_WORK,
        stepped: stepped + PROGRAM_WORK,
        on_return: with_return.saturating_sub(emulated) + PROGRAM_WORK,
    })
}

/// The median round, which a preemption cannot move.
fn time(decoy: extern "C" fn()) -> Duration {
    let mut rounds = [(); ROUNDS].map(|()| {
        let began = Instant::now();
        (0..CALLS_PER_ROUND).for_each(|_| black_box(decoy)());
        began.elapsed() / CALLS_PER_ROUND
    });
    rounds.sort();
    rounds[ROUNDS / 2]
}
