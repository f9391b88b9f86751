//! Chooses the instructions to probe.
//!
//! Under a uprobe the kernel emulates `push`, direct jumps and calls, and `nop`. Anything else it
//! copies and single-steps, with a second trap: up to 17 times the cost in a virtual machine.

use std::collections::HashSet;

use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register as Cpu,
};

use super::Symbol;
use crate::model::ids::{FileOffset, LinkAddress};
use crate::model::plan::{Action, Placement, Register};

const ARGUMENT_REGISTERS: [Cpu; 3] = [Cpu::RDI, Cpu::RSI, Cpu::RDX];
/// In the order of the kernel's `pt_regs`.
const SAVED_REGISTERS: [Cpu; 15] = [
    Cpu::R15,
    Cpu::R14,
    Cpu::R13,
    Cpu::R12,
    Cpu::RBP,
    Cpu::RBX,
    Cpu::R11,
    Cpu::R10,
    Cpu::R9,
    Cpu::R8,
    Cpu::RAX,
    Cpu::RCX,
    Cpu::RDX,
    Cpu::RSI,
    Cpu::RDI,
];
const MAX_FUNCTION_BYTES: u64 = 1 << 16;
const MAX_BLOCKS: usize = 4096;
const MAX_EXITS: usize = 64;

/// A file's machine code.
pub trait Code {
    /// Up to `length` bytes from an address, and where they are in the file.
    fn read(&self, address: LinkAddress, length: u64) -> Option<(FileOffset, Vec<u8>)>;
    /// The end of the function that an address is in, if that is known.
    fn function_end(&self, address: LinkAddress) -> Option<LinkAddress>;
    /// The function that a slot of its own table of imports stands for, if it defines that itself.
    fn own_import(&self, _slot: LinkAddress) -> Option<LinkAddress> {
        None
    }
}

/// The probe for a USDT mark, whose first argument must be a pointer in a register, as in `8@%rax`.
pub fn mark(offset: FileOffset, action: Action, arguments: &str) -> Option<Placement> {
    let name = arguments.split(' ').next()?.strip_prefix("8@%")?;
    let index = SAVED_REGISTERS
        .iter()
        .position(|register| format!("{register:?}").eq_ignore_ascii_case(name))?;
    // A mark is a `nop`.
    Some(Placement {
        offset,
        action,
        function: 0,
        arguments: [Register(index as u8); 2],
        stepped: false,
        return_probe: false,
        hot: true,
    })
}

/// The first emulated instruction that every call passes exactly once with its arguments at hand,
/// or else the first byte. `keep_sp` is for a probe that needs the return address on top.
pub fn entry(
    code: &dyn Code,
    symbol: &Symbol,
    arguments: [usize; 2],
    keep_sp: bool,
    first_byte: bool,
) -> Option<Placement> {
    let (offset, bytes) = code.read(symbol.address, symbol.size.clamp(16, MAX_FUNCTION_BYTES))?;
    let body: Vec<Instruction> =
        Decoder::with_ip(64, &bytes, 0, DecoderOptions::NONE).into_iter().collect();
    let at_entry = arguments.map(|position| ARGUMENT_REGISTERS[position]);
    let placed = (!first_byte).then(|| first_emulated(&body, at_entry, keep_sp)).flatten();
    let (instruction, registers) = placed.unwrap_or((body.first()?, at_entry));
    let index = |register| {
        SAVED_REGISTERS.iter().position(|&saved| saved == register).map(|at| Register(at as u8))
    };
    Some(Placement {
        offset: FileOffset(offset.0 + instruction.ip()),
        action: Action::Exit,
        function: 0,
        arguments: [index(registers[0])?, index(registers[1])?],
        stepped: !is_emulated(instruction),
        return_probe: false,
        hot: false,
    })
}

fn first_emulated(
    body: &[Instruction],
    arguments: [Cpu; 2],
    keep_sp: bool,
) -> Option<(&Instruction, [Cpu; 2])> {
    let mut holders = arguments.map(|register| vec![register]);
    let mut factory = InstructionInfoFactory::new();
    for instruction in body {
        if is_emulated(instruction) {
            let loops_back =
                |other: &Instruction| (1..=instruction.ip()).contains(&other.near_branch_target());
            let registers = [*holders[0].first()?, *holders[1].first()?];
            return (!body.iter().any(loops_back)).then_some((instruction, registers));
        }
        if instruction.flow_control() != FlowControl::Next {
            return None;
        }
        let is_copy = matches!(instruction.code(), Opcode::Mov_r64_rm64 | Opcode::Mov_rm64_r64)
            && instruction.op_kinds().all(|kind| kind == OpKind::Register);
        let used = factory.info(instruction).used_registers().iter();
        let written =
            used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
        let written: Vec<Cpu> = written.map(|used| used.register().full_register()).collect();
        if keep_sp && written.contains(&Cpu::RSP) {
            return None;
        }
        for holders in &mut holders {
            let copied = is_copy && holders.contains(&instruction.op1_register());
            holders.retain(|holder| !written.contains(holder));
            holders.extend(copied.then(|| instruction.op0_register()));
        }
    }
    None
}

fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Push => instruction.code() == Opcode::Push_r64 && instruction.len() <= 2,
        Mnemonic::Nop => instruction.len() == 1,
        _ => {
            instruction.is_jcc_short_or_near()
                || instruction.is_jmp_short_or_near()
                || instruction.is_call_near()
        }
    }
}

/// The direct calls and jumps in some code: where each is, and where it leads.
pub fn branches(code: &dyn Code, symbol: &Symbol) -> Vec<(FileOffset, LinkAddress)> {
    let Some((offset, bytes)) = code.read(symbol.address, symbol.size) else { return Vec::new() };
    let body = Decoder::with_ip(64, &bytes, symbol.address.0, DecoderOptions::NONE).into_iter();
    let ends = |it: Instruction| {
        (
            FileOffset(offset.0 + it.ip().wrapping_sub(symbol.address.0)),
            LinkAddress(it.near_branch_target()),
        )
    };
    body.filter(|it| it.is_call_near() || it.is_jmp_short_or_near()).map(ends).collect()
}

/// The probe for one of those, with the first argument of the call.
pub fn at_call(offset: FileOffset, action: Action) -> Placement {
    let index = SAVED_REGISTERS.iter().position(|&saved| saved == ARGUMENT_REGISTERS[0]);
    let arguments = [Register(index.unwrap_or_default() as u8); 2];
    Placement {
        offset,
        action,
        function: 0,
        arguments,
        stepped: false,
        return_probe: false,
        hot: false,
    }
}

/// The `ret` instructions by which a call can end, through tail calls within its file too.
pub fn exits(code: &dyn Code, function: LinkAddress) -> Vec<FileOffset> {
    let (mut pending, mut seen, mut exits) = (vec![function.0], HashSet::new(), Vec::new());
    for _ in 0..MAX_BLOCKS {
        let Some(start) = pending.pop().filter(|_| exits.len() < MAX_EXITS) else { break };
        // What follows a call that never returns may be another function, or no code at all.
        let Some(end) = code.function_end(LinkAddress(start)) else { continue };
        let Some((offset, bytes)) = code.read(LinkAddress(start), end.0 - start) else { continue };
        for instruction in Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE) {
            if !seen.insert(instruction.ip()) {
                break;
            }
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => continue,
                FlowControl::ConditionalBranch => {
                    pending.push(instruction.near_branch_target());
                    continue;
                }
                FlowControl::UnconditionalBranch => pending.push(instruction.near_branch_target()),
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => pending
                    .extend(
                        code.own_import(LinkAddress(instruction.ip_rel_memory_address()))
                            .map(|it| it.0),
                    ),
                FlowControl::Return => exits.push(FileOffset(offset.0 + instruction.ip() - start)),
                _ => {}
            }
            break;
        }
    }
    exits
}

/// Whether these bytes end with a `call`, so that the address after them can be a return address.
pub fn follows_call(before: &[u8]) -> bool {
    (0..before.len()).any(|start| {
        let instruction = Decoder::new(64, &before[start..], DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && start + instruction.len() == before.len()
    })
}

/// The first variable that a function at `address` reads, or takes the address of.
pub fn first_variable(code: &[u8], address: u64) -> Option<u64> {
    let mut body = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let uses_variable =
        |it: &Instruction| it.is_ip_rel_memory_operand() && it.flow_control() == FlowControl::Next;
    body.find(uses_variable).map(|it| it.ip_rel_memory_address())
}

/// The variables that some code uses, in order: each with whether only its address is taken.
pub fn variables(code: &[u8], address: u64) -> impl Iterator<Item = (u64, bool)> {
    let body = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    body.filter(Instruction::is_ip_rel_memory_operand)
        .map(|it| (it.ip_rel_memory_address(), it.mnemonic() == Mnemonic::Lea))
}

/// The variable whose address some Go code passes first to `callee`, as it does a method's receiver.
pub fn receiver(code: &[u8], address: u64, callee: u64) -> Option<u64> {
    let mut taken = None;
    for it in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        if it.is_call_near() && it.near_branch_target() == callee {
            return taken;
        } else if it.op0_register() == Cpu::RAX {
            let is_address = it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand();
            taken = is_address.then(|| it.ip_rel_memory_address());
        }
    }
    None
}

/// From the thread pointer to the first of a thread's variables that some code reads. It wraps.
pub fn thread_variable(code: &[u8]) -> Option<u64> {
    let body: Vec<_> = Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
    let at = body.iter().position(|it| it.segment_prefix() == Cpu::FS)?;
    // Code that may be loaded anywhere puts the offset in a register first.
    match body[at].memory_base() {
        Cpu::None => Some(body[at].memory_displacement64()),
        _ => body[..at].last()?.try_immediate(1).ok(),
    }
}

/// The probes on each `ret` of a function that has only instructions in it.
pub fn returns(offset: FileOffset, code: &[u8], action: Action) -> Vec<Placement> {
    let body = Decoder::with_ip(64, code, offset.0, DecoderOptions::NONE).into_iter();
    body.filter(|it| it.flow_control() == FlowControl::Return)
        .map(|it| Placement { stepped: true, hot: true, ..at_call(FileOffset(it.ip()), action) })
        .collect()
}

/// The offset of the field that a function with no branches loads last, and returns.
pub fn returned_field(code: &[u8]) -> Option<u32> {
    let body = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let body = body.take_while(|it| it.flow_control() != FlowControl::Return);
    let loads =
        body.filter(|it| it.code() == Opcode::Mov_r64_rm64 && it.op0_register() == Cpu::RAX);
    let last = loads
        .last()
        .filter(|it| it.op1_kind() == OpKind::Memory && !it.is_ip_rel_memory_operand())?;
    Some(last.memory_displacement32())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bytes(&'static [u8]);

    impl Code for Bytes {
        fn read(&self, address: LinkAddress, _: u64) -> Option<(FileOffset, Vec<u8>)> {
            Some((FileOffset(address.0), self.0.get(address.0 as usize..)?.to_vec()))
        }

        fn function_end(&self, _: LinkAddress) -> Option<LinkAddress> {
            Some(LinkAddress(self.0.len() as u64))
        }
    }

    /// The offset, the first argument's register, and whether it is stepped.
    fn place(bytes: &'static [u8], keep_sp: bool) -> (u64, Cpu, bool) {
        let symbol = Symbol { address: LinkAddress(0), size: bytes.len() as u64 };
        let placed = entry(&Bytes(bytes), &symbol, [0, 0], keep_sp, false).unwrap();
        (placed.offset.0, SAVED_REGISTERS[placed.arguments[0].0 as usize], placed.stepped)
    }

    #[test]
    fn the_probe_goes_on_the_first_branch_or_push() {
        // endbr64; push rbp
        assert_eq!(place(&[0xf3, 0x0f, 0x1e, 0xfa, 0x55], true), (4, Cpu::RDI, false));
        // test rdi, rdi; je +1; ret; ret
        assert_eq!(place(&[0x48, 0x85, 0xff, 0x74, 0x01, 0xc3, 0xc3], true), (3, Cpu::RDI, false));
    }

    #[test]
    fn an_argument_is_followed_to_the_register_that_still_has_it() {
        // mov rsi, rdi; xor edi, edi; push rbp
        assert_eq!(place(&[0x48, 0x89, 0xfe, 0x31, 0xff, 0x55], true), (5, Cpu::RSI, false));
        // xor edi, edi; push rbp
        assert_eq!(place(&[0x31, 0xff, 0x55], true), (0, Cpu::RDI, true));
    }

    #[test]
    fn a_moved_stack_or_a_loop_leaves_only_the_first_byte() {
        // sub rsp, 8; push rbp
        let moves_stack = &[0x48, 0x83, 0xec, 0x08, 0x55];
        assert_eq!(place(moves_stack, true), (0, Cpu::RDI, true));
        assert_eq!(place(moves_stack, false), (4, Cpu::RDI, false));
        // xor eax, eax; again: inc eax; jne again
        assert_eq!(place(&[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc], true), (0, Cpu::RDI, true));
    }

    #[test]
    fn exits_are_found_through_branches_and_tail_jumps() {
        // je +1; ret; jmp +1; (ret, never reached); ret
        let found = exits(&Bytes(&[0x74, 0x01, 0xc3, 0xeb, 0x01, 0xc3, 0xc3]), LinkAddress(0));
        assert_eq!(found, [FileOffset(2), FileOffset(6)]);
    }
}
