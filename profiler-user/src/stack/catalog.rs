//! The stacks of one process, by site.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::names::Namer;
use super::unwind::{RawStack, StackKey};
use crate::model::frame::{NamedStack, Purpose};
use crate::model::ids::SiteId;

/// Past this, memory from a new stack is counted without one.
const MAX_SITES: usize = 8192;

#[derive(Default)]
pub struct Catalog {
    ids: HashMap<(u8, StackKey), SiteId>,
    unnamed: HashMap<SiteId, RawStack>,
    named: HashMap<SiteId, Rc<NamedStack>>,
}

impl Catalog {
    pub fn intern(&mut self, stack: RawStack, salt: u8) -> Option<SiteId> {
        let key = (salt, stack.key());
        if let Some(&site) = self.ids.get(&key) {
            return Some(site);
        }
        let site = (self.ids.len() < MAX_SITES).then(|| stack.site(salt))?;
        self.ids.insert(key, site);
        self.unnamed.insert(site, stack);
        Some(site)
    }

    /// Asks for the names of these sites. Most stacks never hold memory for long enough to need any.
    pub fn ask(&self, namer: &mut Namer, sites: impl Iterator<Item = SiteId>) {
        namer.ask(sites.filter_map(|site| self.unnamed.get(&site)));
    }

    /// Takes in the names that have come.
    pub fn settle(&mut self) {
        let ready = self.unnamed.extract_if(|_, stack| stack.is_named());
        self.named.extend(ready.map(|(site, stack)| (site, Rc::new(stack.named()))));
    }

    /// With as many names as there are so far.
    pub fn stack(&self, site: SiteId) -> Option<Rc<NamedStack>> {
        self.named.get(&site).cloned().or_else(|| Some(Rc::new(self.unnamed.get(&site)?.named())))
    }

    /// Whether an interpreter took the site's memory for whichever small objects come next.
    pub fn is_pool(&self, site: SiteId) -> bool {
        let unnamed = || self.unnamed.get(&site).map(|stack| stack.purpose);
        self.named.get(&site).map(|it| it.blame.purpose).or_else(unnamed) == Some(Purpose::Pool)
    }

    pub fn is_named(&self, site: SiteId) -> bool {
        !self.unnamed.contains_key(&site)
    }

    /// Makes room, when it is running out, by forgetting all but the sites in use.
    pub fn prune(&mut self, in_use: impl FnOnce() -> HashSet<SiteId>) -> Vec<SiteId> {
        if self.ids.len() <= MAX_SITES / 2 {
            return Vec::new();
        }
        let in_use = in_use();
        self.ids.retain(|_, site| in_use.contains(site));
        self.unnamed.retain(|site, _| in_use.contains(site));
        self.named.extract_if(|site, _| !in_use.contains(site)).map(|(site, _)| site).collect()
    }
}
