//! Names what holds an object: the nearest variable, and the properties from there.
//!
//! All that hangs from a large container or a long chain has that one's name. So a holder is the same
//! in the next census, and its entries' own variables and keys do not split it.

use rustc_hash::FxHashMap;

use crate::model::census::{Holder, HolderKind};

const MAX_STEPS: u8 = 3;
/// Deeper objects are most likely the links of a chain.
const MAX_DEPTH: u8 = 8;
const MAX_HOLDERS: usize = 200_000;
/// The number of values that `Path::rank` has.
pub const RANKS: usize = MAX_STEPS as usize + 3;

#[derive(Default)]
pub struct Holders {
    pub all: Vec<Holder>,
    known: FxHashMap<Holder, u32>,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub holder: u32,
    /// The objects between the holder and this one.
    pub depth: u8,
    steps: u8,
    is_variables: bool,
    /// Whether only a module's own variable can give it another name.
    pub is_settled: bool,
}

impl Path {
    /// The lowest is followed first, so that an object gets its shortest name.
    pub fn rank(self) -> usize {
        match self {
            Self { is_settled: true, .. } => RANKS - 1,
            Self { is_variables: false, .. } => RANKS - 2,
            Self { steps, .. } => steps.into(),
        }
    }

    pub fn deeper(self) -> Self {
        let depth = self.depth.saturating_add(1);
        Self { depth, is_settled: self.is_settled || depth > MAX_DEPTH, ..self }
    }

    /// For slots that may also be reached with a name, which must come first.
    pub fn unnamed(self) -> Self {
        Self { is_variables: false, ..self }
    }

    pub fn settled(self) -> Self {
        Self { is_settled: true, ..self }
    }
}

impl Holders {
    fn index(&mut self, holder: Holder) -> u32 {
        if self.all.len() >= MAX_HOLDERS {
            return self.known.get(&holder).copied().unwrap_or(0);
        }
        let add = |holder: &Holder| {
            self.all.push(holder.clone());
            self.all.len() as u32 - 1
        };
        *self.known.entry(holder).or_insert_with_key(add)
    }

    pub fn root(&mut self, kind: HolderKind, name: String) -> Path {
        let (holder, is_variables) =
            (self.index(Holder { kind, name }), kind == HolderKind::Variable);
        Path { holder, depth: 0, steps: 0, is_variables, is_settled: false }
    }

    pub fn property(&mut self, path: Path, name: &str) -> Path {
        let Holder { kind, name: before } = &self.all[path.holder as usize];
        if before.split('.').skip(1).any(|step| step == name) {
            return path.settled();
        } else if path.steps == MAX_STEPS {
            return path;
        }
        let holder = self.index(Holder { kind: *kind, name: format!("{before}.{name}") });
        Path { holder, depth: 0, steps: path.steps + 1, ..path }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_has_one_name_however_long_it_is() {
        let mut holders = Holders::default();
        let head = holders.root(HolderKind::Variable, "chain".to_owned());
        let second = holders.property(head, "before");
        let third = holders.property(second, "before");
        assert_eq!(holders.all[third.holder as usize].name, "chain.before");
        assert!(third.is_settled && !second.is_settled);
        assert!((0..=MAX_DEPTH).fold(head, |path, _| path.deeper()).is_settled);
    }
}
