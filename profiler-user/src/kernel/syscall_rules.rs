//! Tells the probes what each syscall works on, and which ones to trace.

use profiler_common::{
    SYSCALL_RULES, SyscallRule, TraceConfig, effect, rule_syscall, source, waits,
};

use super::x86_64;
use crate::model::syscalls::{self, Operands, PathOperand, Waits};
use crate::model::trace::{Selection, Tracing};

/// A process gets 20,000 records a second, and 2,000 stacks. It may use two seconds' worth at once.
const CALL_SPACING_NS: u32 = 50_000;
const STACK_SPACING_NS: u32 = 500_000;

pub fn config(tracing: &Tracing) -> TraceConfig {
    let has = |is_kind: fn(&Selection) -> bool| tracing.selections.iter().any(is_kind).into();
    let spaced = |ns| if tracing.each_call { 0 } else { ns };
    TraceConfig {
        is_on: tracing.is_on().into(),
        errors: has(|it| *it == Selection::Errors),
        names: has(|it| matches!(it, Selection::Name(_) | Selection::Class(_))),
        slow_us: tracing.slow().map_or(0, |least| least.as_micros() as u32),
        call_spacing_ns: spaced(CALL_SPACING_NS),
        stack_spacing_ns: spaced(STACK_SPACING_NS),
    }
}

/// In the order of their indexes.
pub fn rules(tracing: &Tracing) -> impl Iterator<Item = SyscallRule> {
    (0..SYSCALL_RULES).map(rule_syscall).map(|(number, is_32_bit)| {
        let name = x86_64::syscall_name(number, is_32_bit).unwrap_or_default();
        let is_as_named = x86_64::has_usual_arguments(&name, is_32_bit);
        SyscallRule {
            routine_errnos: if tracing.is_on() { routine_errnos(&name) } else { [0; 2] },
            is_traced: (!name.is_empty() && tracing.names(&name)).into(),
            waits: match syscalls::waits(&name) {
                Waits::Never => waits::NEVER,
                Waits::Always => waits::ALWAYS,
                Waits::Reading => waits::READING,
                Waits::Polling => waits::POLLING,
                Waits::Futex => waits::FUTEX,
            },
            effect: match &*name {
                "close" => effect::CLOSES,
                "chdir" => effect::CHANGES_FOLDER,
                "execve" | "execveat" => effect::EXECUTES,
                "connect" => effect::CONNECTS,
                "bind" => effect::BINDS,
                _ => effect::NONE,
            },
            ..sources(if is_as_named { syscalls::operands(&name) } else { Operands::None })
        }
    })
}

fn routine_errnos(name: &str) -> [u64; 2] {
    let is_routine = |&errno: &u16| syscalls::is_routine(name, &x86_64::errno_name(errno));
    let bits = (1..128).filter(is_routine).fold(0u128, |bits, errno| bits | 1 << errno);
    [bits as u64, (bits >> 64) as u64]
}

fn sources(operands: Operands) -> SyscallRule {
    let none = source::NONE;
    let mut rule = SyscallRule { descriptor: none, address: none, ..SyscallRule::ZERO };
    let mut paths = [(none, none); 2];
    let place = |it: PathOperand| (it.folder.unwrap_or(none), it.path);
    match operands {
        Operands::None => {}
        Operands::Descriptor(index) => paths[0].0 = index,
        Operands::Polled => paths[0].0 = source::POLLED,
        Operands::Selected => paths[0].0 = source::SELECTED,
        Operands::Path(only) => paths[0] = place(only),
        Operands::Paths(first, second) => paths = [first, second].map(place),
        Operands::Address(index) => (paths[0].0, rule.address) = (0, index),
        Operands::Message => (paths[0].0, rule.address) = (0, source::MESSAGE),
    }
    [(rule.descriptor, rule.path), (rule.second_folder, rule.second_path)] = paths;
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_that_is_described_is_a_syscall() {
        let known = x86_64::syscall_names();
        for name in syscalls::LISTS.iter().flat_map(|names| names.split(' ')) {
            assert!(known.contains(name), "{name:?}");
        }
    }
}
