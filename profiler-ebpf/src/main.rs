//! memtide's probes. `cargo xtask build-ebpf` compiles them, and docs/probes.md explains them.

#![no_main]
#![cfg_attr(target_arch = "bpf", no_std, feature(core_intrinsics), allow(internal_features))]
#![expect(clippy::mut_from_ref, reason = "a map is only a handle: its values are the kernel's")]
#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take scarce stack")]

mod atomic;
mod cgroups;
mod config;
mod faults;
mod gaps;
mod heap;
mod lifecycle;
mod mappings;
mod process;
mod profile;
mod ring;
mod script;
mod signals;
mod stack;
mod syscalls;
mod tally;
mod task;
mod trace;
mod traffic;
mod walk;
mod watchpoints;
mod x86_64;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this loop.
    loop {}
}
