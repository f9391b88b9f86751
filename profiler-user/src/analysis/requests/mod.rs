//! Finds a process's requests in its syscalls, and ties each to the thread that answered it.

mod backends;
mod objects;
mod routes;
mod tasks;
#[cfg(test)]
mod tests;
mod traced;
mod work;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use self::backends::Outgoing;
pub use self::routes::RouteLog;
use self::tasks::Tasks;
use self::traced::TracedCalls;
use self::work::{Work, Worker};
use crate::model::ids::{Address, Moment};
use crate::model::trace::TracedCall;
use crate::model::traffic::{
    Call, Gauges, Payload, RequestFingerprint, Role, RouteId, SocketId, ThreadId,
};
use crate::protocol::http::{Foreign, Server, Step};

/// For a process's connections. Those with no request in hand may fill only half, so that clients
/// which never finish a head leave room for the others.
const MAX_CONNECTION_BYTES: usize = 16 << 20;
/// About what is kept of a connection to a database.
const BACKEND_BYTES: usize = 2048;
const MAX_THREADS: usize = 4096;
/// When there is no more room, those that have been silent for this long are forgotten.
const IDLE_LIFE: Duration = Duration::from_secs(60);
/// A connection whose start was not seen gets this many buffers to show a request in.
const PATIENCE_BUFFERS: u32 = 2;
const SLOWEST_CALLS: usize = 5;

#[derive(Default)]
pub struct Traffic {
    pub routes: RouteLog,
    /// The protocols that it serves and memtide cannot read.
    pub foreign: BTreeSet<Foreign>,
    pub has_served: bool,
    /// Connections that were forgotten in mid-request for want of room, until they are reported.
    pub dropped: u64,
    traced: TracedCalls,
    tasks: Tasks,
    connections: HashMap<SocketId, Connection>,
    connection_bytes: usize,
    workers: HashMap<ThreadId, Worker>,
    /// When each request in hand began, with a number to tell those of one moment apart.
    open: BTreeSet<(Moment, u64)>,
    /// Counts the starts and the ends of requests.
    changes: u64,
}

#[derive(Default)]
struct Connection {
    server: Server,
    outgoing: Outgoing,
    /// Whether it was seen to be accepted, and has had nothing but noise since.
    is_fresh: bool,
    noise: u32,
    /// Where a head that is not yet whole began, and its bytes so far.
    started: Option<(Moment, Gauges, u64)>,
    open: VecDeque<Open>,
    used_at: Moment,
}

impl Connection {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.server.pending_bytes()
            + BACKEND_BYTES * usize::from(self.outgoing.is_known())
            + self.open.capacity() * size_of::<Open>()
            + self.open.iter().map(|open| open.served.path.len()).sum::<usize>()
    }
}

struct Open {
    key: (Moment, u64),
    reader: ThreadId,
    /// The reader's count of tangles when it took this in.
    tangles: u64,
    served: Served,
}

/// A request that has ended.
#[derive(Default)]
pub struct Served {
    method: &'static str,
    path: Vec<u8>,
    status: Option<u16>,
    aborted: bool,
    began: Moment,
    ended: Moment,
    received_bytes: u64,
    sent_bytes: u64,
    before: Gauges,
    after: Gauges,
    /// `None` unless it had its thread to itself.
    work: Option<Work>,
    /// The sampled blocks that its asyncio task allocated.
    task_blocks: Vec<(Address, Moment)>,
    slowest_calls: Vec<TracedCall>,
}

impl Traffic {
    pub fn take_payload(&mut self, thread: ThreadId, payload: Payload) {
        self.workers.entry(thread).or_default().hold(payload);
    }

    pub fn take_block(
        &mut self,
        thread: ThreadId,
        request: Option<RequestFingerprint>,
        address: Address,
        born: Moment,
    ) {
        if request.is_some_and(|request| self.tasks.add_block(request, address, born)) {
            self.routes.reads_tasks = true;
            return;
        }
        if let Some(worker) = self.workers.get_mut(&thread).filter(|_| !self.open.is_empty()) {
            worker.note_block(address, born);
        }
    }

    pub fn take_object(&mut self, thread: ThreadId, class: String) {
        if let Some(work) = self.workers.get_mut(&thread).and_then(Worker::work) {
            work.objects.get_or_insert_default().add(class, 1);
        }
    }

    pub fn hold_traced(&mut self, call: TracedCall) {
        self.traced.hold(call);
    }

    /// The traced calls that have their route, or will get none.
    pub fn take_traced(
        &mut self,
        now: Moment,
        is_last: bool,
    ) -> Vec<(TracedCall, Option<RouteId>)> {
        let oldest = self.open.first().map(|&(began, _)| began);
        self.traced.release(oldest.filter(|_| !is_last), now);
        std::mem::take(&mut self.traced.settled)
    }

    pub fn take_call(&mut self, call: &Call, now: Moment) {
        let mut payloads =
            self.workers.get_mut(&call.thread).map(Worker::take_payloads).unwrap_or_default();
        if call.follows_loss {
            self.start_over();
            payloads.clear();
        }
        self.make_room(now);
        let mut connection = call.socket.map(|(socket, _)| self.take_out(socket));
        if let Some(connection) = connection.as_mut().filter(|_| call.role == Role::Receive) {
            payloads.iter().for_each(|payload| self.receive(connection, call, payload, now));
        }
        let oldest = self.open.first().map_or(now, |&(began, _)| began);
        let worker = self.workers.entry(call.thread).or_default();
        worker.note_call(call, &payloads, now, self.changes, oldest);
        if call.role == Role::Close && call.result.is_some() {
            self.routes.close_descriptor(call.descriptor, now - call.elapsed);
        }

        let Some(((socket, _), mut connection)) = call.socket.zip(connection) else { return };
        // `sendfile` moves bytes that pass through no buffer.
        let unseen =
            call.result.unwrap_or(0).saturating_sub(payloads.iter().map(|it| it.length).sum());
        payloads.extend(
            (call.role == Role::Send && unseen > 0)
                .then(|| Payload { length: unseen, ..Payload::default() }),
        );
        match call.role {
            Role::Accept => connection.is_fresh = true,
            Role::Send if !connection.open.is_empty() => {
                payloads.iter().for_each(|payload| self.answer(&mut connection, call, payload, now))
            }
            Role::Send | Role::Receive if connection.open.is_empty() && !self.open.is_empty() => {
                connection.outgoing.take(call, &payloads, now, worker)
            }
            Role::Close | Role::Shutdown => {
                let mut is_proper = connection.server.ends_by_closing();
                while let Some(mut open) = connection.open.pop_front() {
                    open.served.aborted = !std::mem::take(&mut is_proper);
                    self.finish(open, &connection, call, now);
                }
                return;
            }
            _ => {}
        }
        connection.used_at = now;
        self.put_back(socket, connection);
    }

    fn take_out(&mut self, socket: SocketId) -> Connection {
        let known = self.connections.remove(&socket);
        self.connection_bytes -= known.as_ref().map_or(0, Connection::bytes);
        known.unwrap_or_default()
    }

    fn put_back(&mut self, socket: SocketId, mut connection: Connection) {
        connection.open.shrink_to_fit();
        let room = MAX_CONNECTION_BYTES / if connection.open.is_empty() { 2 } else { 1 };
        let bytes = self.connection_bytes + connection.bytes();
        if bytes <= room {
            self.connection_bytes = bytes;
            self.connections.insert(socket, connection);
            return;
        }
        self.dropped +=
            u64::from(!connection.open.is_empty() || !connection.server.is_between_requests());
        for Open { key, reader, tangles, served } in connection.open {
            self.tasks.end(served.method, &served.path);
            self.open.remove(&key);
            if let Some(worker) = self.workers.get_mut(&reader) {
                worker.hand_over(tangles, true);
            }
        }
    }

    fn receive(
        &mut self,
        connection: &mut Connection,
        call: &Call,
        payload: &Payload,
        now: Moment,
    ) {
        let Some((_, gauges)) = call.socket.filter(|_| !connection.outgoing.is_known()) else {
            return;
        };
        if connection.server.is_between_requests() {
            // From here on the reader's calls are this request's, though its head is not yet whole.
            connection.started = Some((now, gauges, 0));
            self.changes += 1;
        }
        match (&mut connection.started, connection.open.back_mut()) {
            (Some((.., bytes)), _) => *bytes += payload.length,
            (None, Some(open)) => open.served.received_bytes += payload.length,
            (None, None) => {}
        }
        for step in connection.server.received(payload) {
            match step {
                Step::Request { method, path } => {
                    let (began, before, received_bytes) =
                        connection.started.take().unwrap_or((now, gauges, 0));
                    self.changes += 1;
                    self.tasks.begin(method, &path);
                    let (key, reader) =
                        ((began, self.changes), self.workers.entry(call.thread).or_default());
                    let served =
                        Served { method, path, began, before, received_bytes, ..Served::default() };
                    connection.open.push_back(Open {
                        key,
                        reader: call.thread,
                        tangles: reader.take_in(),
                        served,
                    });
                    self.open.insert(key);
                    (connection.is_fresh, self.has_served) = (false, true);
                }
                Step::Foreign(foreign) => {
                    connection.noise += 1;
                    let is_sure = connection.is_fresh
                        || (foreign == Foreign::Http2 && connection.noise <= PATIENCE_BUFFERS);
                    self.foreign.extend(is_sure.then_some(foreign));
                    (connection.started, connection.is_fresh) = (None, false);
                }
                _ => {}
            }
        }
    }

    fn answer(&mut self, connection: &mut Connection, call: &Call, payload: &Payload, now: Moment) {
        if let Some(open) = connection.open.front_mut() {
            open.served.sent_bytes += payload.length;
        }
        for step in connection.server.sent(payload) {
            match step {
                Step::Status(status) => connection
                    .open
                    .iter_mut()
                    .take(1)
                    .for_each(|open| open.served.status = Some(status)),
                _ => connection
                    .open
                    .pop_front()
                    .into_iter()
                    .for_each(|open| self.finish(open, connection, call, now)),
            }
        }
    }

    fn finish(
        &mut self,
        Open { key, reader, tangles, mut served }: Open,
        connection: &Connection,
        call: &Call,
        now: Moment,
    ) {
        self.open.remove(&key);
        self.changes += 1;
        let was_left_alone = self
            .workers
            .get_mut(&reader)
            .is_some_and(|it| it.hand_over(tangles, reader == call.thread));
        // Pipelined requests wait their turn, and are no distraction.
        let queued = connection.open.iter().filter(|open| open.reader == call.thread).count();
        let work = self.workers.entry(call.thread).or_default().finish(served.began, now, queued);
        (served.ended, served.work) = (now, work.filter(|_| was_left_alone));
        served.after = call.socket.map(|(_, gauges)| gauges).unwrap_or_default();
        served.task_blocks = self.tasks.end(served.method, &served.path);
        let mut traced = match served.work {
            Some(_) => self.traced.claim(call.thread, served.began..=now),
            None => Vec::new(),
        };
        traced.sort_by_key(|it| std::cmp::Reverse(it.times.total_ns));
        served.slowest_calls = traced.iter().take(SLOWEST_CALLS).cloned().collect();
        let route = self.routes.add(served);
        self.traced.settled.extend(traced.into_iter().map(|it| (it, route)));
    }

    /// The requests in hand go uncounted, and each connection is read anew from its next request.
    fn start_over(&mut self) {
        (self.connections, self.connection_bytes, self.workers, self.open) = Default::default();
        self.tasks.forget();
    }

    fn make_room(&mut self, now: Moment) {
        if self.workers.len() > MAX_THREADS {
            self.workers.retain(|_, worker| worker.is_needed(now, IDLE_LIFE));
            if self.workers.len() > MAX_THREADS / 2 {
                self.start_over();
            }
        }
    }

    /// Forgets sockets that ended without a `close` of their own, as by `dup2` or `exec`.
    pub fn tidy(&mut self, now: Moment) {
        self.connections.retain(|_, it| {
            !it.open.is_empty() || it.outgoing.is_known() || now - it.used_at < IDLE_LIFE
        });
        self.connection_bytes = self.connections.values().map(Connection::bytes).sum();
        self.workers.retain(|_, worker| worker.is_needed(now, IDLE_LIFE));
    }

    /// For a process that has ended with requests in hand.
    pub fn abandon(&mut self, now: Moment) {
        self.connection_bytes = 0;
        self.tasks.forget();
        for open in self.connections.drain().flat_map(|(_, connection)| connection.open) {
            self.routes.add(Served {
                aborted: true,
                ended: now,
                after: open.served.before,
                ..open.served
            });
        }
    }
}
