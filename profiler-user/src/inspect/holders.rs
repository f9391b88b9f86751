//! Names the holders on the paths that a trace found.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::paths::Step;
use super::{Reading, Site};
use crate::event::{Held, HolderKind};
use crate::model::ids::Address;
use crate::model::text::clip;
use crate::runtime::objects::{self, Variable};
use crate::runtime::plumbing;
use crate::stack::{Variables, symbolizer};

const MAX_NAME_BYTES: usize = 200;

pub struct Names<'a> {
    pub reading: &'a mut Reading,
    pub symbols: &'a mut Variables,
    pub variables: &'a [Variable],
    pub sites: &'a [Site],
}

impl Names<'_> {
    /// Sums the bytes of paths by holder, the largest first. `own` is the step that they all lead
    /// to.
    pub fn holders(
        &mut self,
        by_path: impl IntoIterator<Item = (Vec<Step>, f64)>,
        own: Step,
        limit: usize,
    ) -> Vec<Held> {
        const MAX_PATHS: usize = 2000;
        let mut by_path: Vec<_> = by_path.into_iter().collect();
        by_path.sort_by(|one, other| other.1.total_cmp(&one.1));
        let mut holders = HashMap::<(HolderKind, String), Held>::new();
        for (mut steps, bytes) in by_path.into_iter().take(MAX_PATHS) {
            steps.retain(|&step| step != own);
            let held = self.holder(&steps);
            let sum = holders.entry((held.kind, held.name.clone())).or_insert(held.clone());
            (sum.bytes, sum.location) =
                (sum.bytes + bytes.round() as u64, sum.location.take().or(held.location));
        }
        let mut holders: Vec<_> = holders.into_values().collect();
        holders.sort_by_cached_key(|held| (Reverse(held.bytes), held.name.clone()));
        holders.truncate(limit);
        holders
    }

    /// Whether a root's name is of any use to the program's author.
    pub fn is_telling(&mut self, root: Step, has_objects: bool) -> bool {
        match root {
            Step::Variable(_) | Step::ReferenceCount | Step::Cycle => true,
            Step::Global(address) => self.symbol(address).is_some() && self.is_programs(address),
            Step::Stack(_) => !has_objects,
            _ => false,
        }
    }

    /// Picks the root, or a step nearer to the block if the root has no useful name.
    pub fn holder(&mut self, steps: &[Step]) -> Held {
        let (&root, rest) = steps.split_first().unwrap_or((&Step::Mapping, &[]));
        let has_objects = rest.iter().any(|step| matches!(step, Step::Object(_)));
        let tells = self.is_telling(root, has_objects);
        let nearer: Vec<Step> = rest
            .iter()
            .copied()
            .filter(|step| !tells && matches!(step, Step::Object(_)) == has_objects)
            .collect();
        let telling = nearer.iter().rfind(|&&step| !objects::is_common_type(&self.name(step)));
        let holder = *telling.or(nearer.last()).unwrap_or(&root);
        let kind = match holder {
            Step::Variable(_) => HolderKind::Variable,
            Step::Global(_) => HolderKind::Global,
            Step::Stack(_) => HolderKind::Stack,
            Step::Mapping => HolderKind::Mapping,
            Step::ReferenceCount => HolderKind::ReferenceCount,
            Step::Cycle => HolderKind::Cycle,
            Step::Object(_) => HolderKind::Object,
            Step::Block(_) => HolderKind::Block,
        };
        let mut blocks = [holder]
            .into_iter()
            .chain(rest.iter().copied())
            .filter(|step| matches!(step, Step::Block(_)));
        let location = blocks.next().map(|block| self.name(block));
        let shown = steps.iter().filter(|step| !has_objects || !matches!(step, Step::Block(_)));
        Held {
            kind,
            name: self.name(holder),
            location,
            bytes: 0,
            path: shown.map(|&step| self.name(step)).collect(),
        }
    }

    fn symbol(&mut self, address: u64) -> Option<String> {
        self.symbols.at(&self.reading.space, Address(address)).map(symbolizer::demangle)
    }

    fn is_programs(&self, address: u64) -> bool {
        let module = self.reading.space.data_at(Address(address));
        module.is_some_and(|(module, _)| {
            module.interpreter().is_none() && !plumbing::is_system_library(&module.path)
        })
    }

    pub fn name(&mut self, step: Step) -> String {
        let name = match step {
            Step::Variable(index) => self.variables[index as usize].name.clone(),
            Step::Global(address) => self.symbol(address).unwrap_or_else(|| {
                let place = self.reading.space.data_at(Address(address));
                place
                    .map(|(module, at)| format!("{}+{:#x}", module.name(), at.0))
                    .unwrap_or_default()
            }),
            Step::Stack(Some(thread)) => format!("thread {thread}"),
            Step::Stack(None) => "a running thread".to_owned(),
            Step::Mapping => "anonymous memory".to_owned(),
            Step::ReferenceCount | Step::Cycle => String::new(),
            Step::Object(class) => self.reading.name(class),
            Step::Block(site) => self.sites[site as usize]
                .location
                .clone()
                .unwrap_or_else(|| "unnamed code".to_owned()),
        };
        clip(&name, MAX_NAME_BYTES)
    }
}
