//! The paths from roots to what they hold, as a tree in which common prefixes are shared.

use rustc_hash::FxHashMap;

use crate::model::census::Amount;
use crate::model::ids::Pid;
use crate::runtime::objects::{Class, Object};

/// Past these limits, a path is not extended.
const MAX_STEPS: usize = 6;
const MAX_NODES: usize = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// By its index among the script's variables.
    Variable(u32),
    /// The address of a word of a module's data.
    Global(u64),
    Stack(Option<Pid>),
    Mapping,
    /// The root of the objects that nothing refers to.
    ReferenceCount,
    /// That of the other objects that cannot be reached.
    Cycle,
    Object(Class),
    /// A sampled block, by the index of its site.
    Block(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path(u32);

pub struct Node {
    pub step: Step,
    pub before: Option<Path>,
    /// The number and size of the objects at the end of this path.
    pub count: u64,
    pub bytes: u64,
    /// The size of slot that most of them have, if most have one size, and its lead in a vote.
    pub slot_bytes: (u16, u32),
    /// The path that its referents extend. A repeated step is left out, so a linked list is one
    /// step.
    onward: Path,
}

impl Node {
    pub fn amount(&self) -> Amount {
        Amount { count: self.count, bytes: self.bytes }
    }
}

#[derive(Default)]
pub struct Paths {
    pub nodes: Vec<Node>,
    known: FxHashMap<(Option<Path>, Step), Path>,
}

impl Paths {
    pub fn root(&mut self, step: Step) -> Path {
        let is_one_of_many = matches!(step, Step::Global(_)) && self.nodes.len() >= MAX_NODES / 2;
        self.node(None, if is_one_of_many { Step::Mapping } else { step })
    }

    pub fn through(&mut self, path: Path, step: Step) -> Path {
        let node = self.node(Some(path), step);
        self.nodes[node.0 as usize].onward
    }

    /// Counts an object. Returns the path to it, and the one that its referents extend.
    #[inline]
    pub fn count(&mut self, before: Path, object: Object) -> (Path, Path) {
        let path = self.node(Some(before), Step::Object(object.class));
        let node = &mut self.nodes[path.0 as usize];
        (node.count, node.bytes) = (node.count + 1, node.bytes.saturating_add(object.bytes));
        node.slot_bytes = match node.slot_bytes {
            (size, lead) if lead > 0 && size != object.slot_bytes => (size, lead - 1),
            (_, lead) => (object.slot_bytes, lead.saturating_add(1)),
        };
        (path, node.onward)
    }

    /// Each node, with the path to it.
    pub fn iter(&self) -> impl Iterator<Item = (Path, &Node)> {
        (0..).map(Path).zip(&self.nodes)
    }

    #[inline]
    fn node(&mut self, before: Option<Path>, step: Step) -> Path {
        self.known.get(&(before, step)).copied().unwrap_or_else(|| self.add(before, step))
    }

    fn add(&mut self, before: Option<Path>, step: Step) -> Path {
        if before.is_some() && self.nodes.len() >= MAX_NODES {
            // Its objects must still be counted, though their holder goes unnamed.
            return self.node(None, step);
        }
        let path = Path(self.nodes.len() as u32);
        let stays = before.filter(|&before| {
            self.steps(before).len() > MAX_STEPS || self.steps(before).contains(&step)
        });
        let onward = stays.unwrap_or(path);
        self.nodes.push(Node { step, before, count: 0, bytes: 0, slot_bytes: (0, 0), onward });
        self.known.insert((before, step), path);
        path
    }

    /// From the root on.
    pub fn steps(&self, path: Path) -> Vec<Step> {
        let nodes = std::iter::successors(self.nodes.get(path.0 as usize), |node| {
            self.nodes.get(node.before?.0 as usize)
        });
        let mut steps: Vec<_> = nodes.map(|node| node.step).collect();
        steps.reverse();
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linked_list_is_one_step_and_all_of_it_counts() {
        let mut paths = Paths::default();
        let (root, link) = (paths.root(Step::Variable(0)), Object::new(0, Class(7), 40));
        let end = (0..1000).fold(root, |path, _| paths.count(path, link).1);
        assert_eq!(paths.steps(end), [Step::Variable(0), Step::Object(Class(7))]);
        assert_eq!(
            (paths.nodes.len(), paths.nodes.iter().map(|node| node.bytes).sum()),
            (3, 40_000u64)
        );
    }
}
