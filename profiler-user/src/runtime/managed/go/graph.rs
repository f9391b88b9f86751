//! Go's objects carry no types, so any word that points into one counts as a reference.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Go;
use super::spans::{PAGE_BYTES, Span};
use crate::host::resident::{Resident, WORD};
use crate::model::census::{Holder, HolderKind};
use crate::model::ids::Address;
use crate::runtime::managed::{Goroutines, Graph, RootId, RootName, Visited};

const GOROUTINES: RootId = RootId(0);
const USER_SPACE: Range<u64> = PAGE_BYTES..1 << 47;

pub struct GoGraph<'a> {
    go: &'a Go,
    /// By page.
    spans: FxHashMap<u64, Span>,
    /// The runtime's records of goroutines. Globals reach them all, so they count as roots.
    records: Vec<u64>,
}

impl<'a> GoGraph<'a> {
    pub fn new(go: &'a Go) -> Self {
        Self { go, spans: FxHashMap::default(), records: Vec::new() }
    }

    fn span(&mut self, memory: &mut Resident, address: u64) -> Option<Span> {
        let page = address / PAGE_BYTES;
        self.spans.get(&page).copied().or_else(|| {
            let span = self.go.span_of(memory, address)?;
            self.spans.insert(page, span);
            Some(span)
        })
    }
}

/// Shows the address and the value of each word that may be a pointer.
fn scan(memory: &mut Resident, mut range: Range<u64>, mut show: impl FnMut(u64, Address)) {
    while !range.is_empty() && !memory.is_stopped() {
        let addresses = (range.start..).step_by(WORD as usize);
        let words = addresses.zip(memory.take(&mut range));
        words
            .filter(|it| USER_SPACE.contains(it.1))
            .for_each(|(at, &word)| show(at, Address(word)));
    }
}

impl Graph for GoGraph<'_> {
    /// A goroutine that works on a package's variable does not hold it.
    fn roots(&mut self, memory: &mut Resident) -> Vec<Vec<(RootId, Address)>> {
        let (mut variables, mut on_stacks, layout) = (Vec::new(), Vec::new(), &self.go.layout);
        for range in self.go.variables.clone() {
            scan(memory, range, |at, word| variables.push((RootId(at), word)));
        }
        for goroutine in self.go.list(memory) {
            let record = goroutine.record.0;
            let stack = self.go.stack(memory, record);
            // One that runs has not saved its stack pointer.
            let used =
                memory.word(record, layout.g_sp).clamp(stack.start, stack.end.max(stack.start));
            for range in [record..record + u64::from(layout.g_bytes), used..stack.end] {
                scan(memory, range, |_, word| on_stacks.push((GOROUTINES, word)));
            }
        }
        self.records = self.go.records(memory);
        let records = self.records.iter().map(|&record| (GOROUTINES, Address(record)));
        vec![records.collect(), variables, on_stacks]
    }

    fn name_root(&mut self, _: &mut Resident, root: RootId) -> RootName {
        match root {
            GOROUTINES => {
                RootName::Known(Holder { kind: HolderKind::Stack, name: "a goroutine".into() })
            }
            RootId(address) => RootName::Global(Address(address)),
        }
    }

    fn object_at(&mut self, memory: &mut Resident, Address(reference): Address) -> Option<Address> {
        let span = self.span(memory, reference)?;
        Some(Address(reference - (reference - span.start) % span.slot_bytes))
    }

    fn visit(
        &mut self,
        memory: &mut Resident,
        Address(object): Address,
        into: &mut Vec<Address>,
    ) -> Visited {
        let Some(span) = self.span(memory, object) else { return Visited::default() };
        if span.has_pointers && self.records.binary_search(&object).is_err() {
            scan(memory, object..object + span.slot_bytes, |_, word| into.push(word));
        }
        Visited { bytes: span.slot_bytes, ..Visited::default() }
    }
}
