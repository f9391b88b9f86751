//! Walks a copied stack.

use std::ops::Range;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::cfi::{Base, Rule, Value};
use super::elf;
use super::module::Module;
use super::script::ScriptSpot;
use super::space::AddressSpace;
use crate::model::frame::Purpose;
use crate::model::ids::{Address, FileOffset, SiteId};
use crate::model::record::StackCopy;
use crate::runtime;
use crate::runtime::managed::Registers as Frame;

const MAX_FRAMES: usize = 64;
const WORD: u64 = 8;
/// How far up the stack to look for a return address, in code that has no unwind table.
const MAX_SCANNED_WORDS: u64 = 64;
const LONGEST_CALL_BYTES: u64 = 7;

const FRAME_POINTER: Rule = Rule::Caller {
    cfa: Value { base: Base::Bp, offset: 16, load: false },
    return_address: Value { base: Base::Cfa, offset: -8, load: true },
    bp: Some(Value { base: Base::Cfa, offset: -16, load: true }),
    is_signal: false,
};

/// A place in the code. For a caller it is inside the `call`, so that it has the call's line.
#[derive(Clone)]
pub enum Spot {
    InFile(Rc<Module>, FileOffset),
    /// In code made at run time, or in a module that memtide never saw.
    Anonymous(Address),
    Script(Rc<ScriptSpot>),
}

#[derive(Clone)]
pub struct RawStack {
    /// Innermost first.
    pub spots: Vec<Spot>,
    pub truncated: bool,
    /// What is known before the stack has names.
    pub purpose: Purpose,
}

/// Cheap to compare, and good only within one run. Most stacks have been seen before.
pub type StackKey = Vec<(u64, u64)>;

impl Spot {
    fn at(space: &AddressSpace, address: Address) -> Self {
        let in_file = |(module, at): (&Rc<Module>, _)| Self::InFile(module.clone(), at);
        space.find(address).map_or(Self::Anonymous(address), in_file)
    }

    pub(super) fn key(&self) -> (u64, u64) {
        match self {
            Self::InFile(module, offset) => (module.serial, offset.0),
            Self::Anonymous(address) => (0, address.0),
            Self::Script(spot) => (u64::MAX, spot.key),
        }
    }
}

impl RawStack {
    /// From return addresses, innermost first.
    pub fn of_returns(space: &AddressSpace, returns: &[Address], truncated: bool) -> Self {
        let in_call = |after: &Address| Spot::at(space, Address(after.0.wrapping_sub(1)));
        Self { spots: returns.iter().map(in_call).collect(), truncated, purpose: Purpose::Plain }
    }

    /// Whether any of its frames is a script's, or of generated code.
    pub fn has_lines(&self) -> bool {
        self.spots.iter().any(|spot| matches!(spot, Spot::Script(_)))
    }

    pub fn key(&self) -> StackKey {
        self.spots.iter().map(Spot::key).chain([(0, self.purpose as u64)]).collect()
    }

    /// Whether the code that called the C library is a runtime whose heap memtide cannot read.
    pub fn is_unread_runtimes(&self) -> bool {
        let mut modules = self.spots.iter().map(|spot| match spot {
            Spot::InFile(module, _) => Some(module),
            _ => None,
        });
        let caller =
            modules.find(|it| it.is_none_or(|it| !runtime::plumbing::is_system_library(&it.path)));
        caller.flatten().is_some_and(|module| module.unread_runtime().is_some())
    }

    /// The same on every host that runs these builds. `salt` keeps the sources of evidence apart.
    pub fn site(&self, salt: u8) -> SiteId {
        let mut digest = Sha256::new_with_prefix([salt | (self.purpose as u8) << 4]);
        for spot in &self.spots {
            match spot {
                Spot::InFile(module, offset) => {
                    digest.update(module.identity());
                    digest.update(offset.0.to_le_bytes());
                }
                Spot::Anonymous(_) => digest.update(b"?"),
                // Not its folder, which many deployments name for the release.
                Spot::Script(spot) => spot.line.iter().for_each(|it| {
                    digest.update(it.file.rsplit('/').next().unwrap_or_default());
                    digest.update(&it.function);
                    digest.update(it.line.unwrap_or(0).to_le_bytes());
                }),
            }
        }
        SiteId(u64::from_be_bytes(*digest.finalize().first_chunk().expect("a digest has 32 bytes")))
    }
}

/// Adds the frames of code that a runtime has generated, and returns their caller. `None` for other code.
pub type Generated<'a> = &'a dyn Fn(Frame, &mut Vec<Spot>) -> Option<Option<Frame>>;

/// The native frames, and the part of the stack that each takes.
pub fn unwind(space: &AddressSpace, copy: &StackCopy) -> (RawStack, Vec<Range<u64>>) {
    unwind_through(space, copy, None)
}

pub fn unwind_through(
    space: &AddressSpace,
    copy: &StackCopy,
    generated: Option<Generated<'_>>,
) -> (RawStack, Vec<Range<u64>>) {
    let walker = Walker { space, copy };
    let mut frame =
        Frame { ip: copy.ip, sp: copy.sp, bp: copy.bp, ip_is_return: copy.ip_is_return };
    let (mut spots, mut extents, mut truncated) = (Vec::new(), Vec::new(), true);
    // Most of an interpreter's own frames give way to the script's.
    let limit = if copy.script.is_some() { 4 * MAX_FRAMES } else { MAX_FRAMES };
    let limit = if generated.is_some() { 2 * MAX_FRAMES } else { limit };
    while spots.len() < limit {
        if let Some(caller) = generated.and_then(|step| step(frame, &mut spots)) {
            truncated = true;
            let Some(caller) = caller.filter(|it| it.ip != 0 && it.sp > frame.sp) else { break };
            frame = caller;
            continue;
        }
        let address = Address(frame.ip.wrapping_sub(frame.ip_is_return.into()));
        let found = space.find(address);
        spots.push(Spot::at(space, address));

        let rule = found
            .and_then(|(module, at)| module.unwind_table()?.rule(module.layout.link_address(at)?))
            .or_else(|| go_rule(found?, frame));
        let has_frame_pointers = found.is_none_or(|(module, _)| {
            // V8's builtins have no tables.
            module.layout.is_go() || (rule.is_none() && module.has_v8())
        });
        let caller = match rule {
            Some(rule) => walker.apply(rule, frame),
            None if has_frame_pointers => walker.apply(FRAME_POINTER, frame),
            None => walker.scan(frame),
        };
        truncated = !matches!(rule, Some(Rule::Outermost));
        extents.push(frame.sp..caller.map_or(frame.sp, |caller| caller.sp));
        match caller {
            Some(caller) if caller.ip != 0 && caller.sp > frame.sp => frame = caller,
            _ => break,
        }
    }
    (RawStack { spots, truncated, purpose: Purpose::Plain }, extents)
}

/// Where Go's frame pointers do not do: at a goroutine's start, and where a function may not have set its own.
fn go_rule((module, at): (&Rc<Module>, FileOffset), frame: Frame) -> Option<Rule> {
    if frame.ip_is_return {
        return (frame.bp == 0 && module.layout.is_go()).then_some(Rule::Outermost);
    }
    let bytes = module.go()?.as_ref().ok()?.frame_bytes(module, module.layout.link_address(at)?)?;
    (frame.bp != frame.sp.wrapping_add(bytes).wrapping_sub(WORD)).then_some(Rule::Caller {
        cfa: Value {
            base: Base::Sp,
            offset: bytes.checked_add(WORD)?.try_into().ok()?,
            load: false,
        },
        return_address: Value { base: Base::Cfa, offset: -8, load: true },
        bp: None,
        is_signal: false,
    })
}

struct Walker<'a> {
    space: &'a AddressSpace,
    copy: &'a StackCopy,
}

impl Walker<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let word = self.copy.word(address)?;
        let (slot, return_address) = self.copy.hidden_return;
        let is_trampoline = address == slot && self.space.find(Address(word)).is_none();
        Some(if is_trampoline { return_address } else { word })
    }

    fn apply(&self, rule: Rule, frame: Frame) -> Option<Frame> {
        let Rule::Caller { cfa, return_address, bp, is_signal } = rule else { return None };
        let evaluate = |value: Value, cfa: u64| {
            let base = match value.base {
                Base::Sp => frame.sp,
                Base::Bp => frame.bp,
                Base::Cfa => cfa,
            };
            let address = base.checked_add_signed(value.offset)?;
            if value.load { self.word(address) } else { Some(address) }
        };
        let sp = evaluate(cfa, 0)?;
        // In an epilogue the table can still point at a slot that has been popped.
        let bp = bp.and_then(|bp| evaluate(bp, sp)).unwrap_or(frame.bp);
        Some(Frame { ip: evaluate(return_address, sp)?, sp, bp, ip_is_return: !is_signal })
    }

    /// musl is built with neither unwind tables nor frame pointers. The nearest word that points
    /// just past a `call` is nearly always the return address.
    fn scan(&self, frame: Frame) -> Option<Frame> {
        let slots = (0..MAX_SCANNED_WORDS).map_while(|index| frame.sp.checked_add(index * WORD));
        slots.into_iter().find_map(|slot| {
            let ip = self.word(slot)?;
            let (module, offset) = self.space.find(Address(ip))?;
            let before = elf::read_range(
                &module.file,
                &(offset.0.checked_sub(LONGEST_CALL_BYTES)?..offset.0),
            )?;
            runtime::follows_call(&before).then_some(Frame {
                ip,
                sp: slot + WORD,
                ip_is_return: true,
                ..frame
            })
        })
    }
}
