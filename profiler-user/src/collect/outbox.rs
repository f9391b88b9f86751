//! What the collector has for the rest of the daemon.

use crate::event::Notice;
use crate::model::ids::ProcessId;
use crate::model::observation::Observation;
use crate::model::plan::Order;
use crate::model::process::Process;
use crate::model::reading::Sizes;

#[derive(Default)]
pub struct Outbox {
    pub observations: Vec<(ProcessId, Observation)>,
    pub orders: Vec<(ProcessId, Order)>,
    pub notices: Vec<Notice>,
    pub oom_victims: Vec<(ProcessId, Process, Option<Sizes>)>,
}

impl Outbox {
    pub fn notice(&mut self, process: Option<&Process>, code: &str, message: impl Into<String>) {
        let (process, code, message) = (process.cloned(), code.to_owned(), message.into());
        self.notices.push(Notice { process, code, message });
    }
}
