//! The ways in which servers share requests among threads.

use super::*;
use crate::event::Route;
use crate::model::traffic::Meter;

/// Each call takes a microsecond of CPU time since its thread's last.
#[derive(Default)]
struct Scene {
    traffic: Traffic,
    now: Moment,
    calls: HashMap<u32, u64>,
}

impl Scene {
    fn call(
        &mut self,
        thread: u32,
        role: Role,
        socket: u64,
        result: u64,
        bytes: &[u8],
    ) -> &mut Self {
        self.now.0 += 1000;
        let calls = self.calls.entry(thread).and_modify(|calls| *calls += 1).or_default();
        let call = Call {
            thread: ThreadId(thread),
            name: format!("{role:?}").into(),
            role,
            descriptor: result as u32,
            result: Some(result),
            elapsed: Duration::from_nanos(10),
            meter: Meter { cpu_ns: 1000 * *calls, ..Meter::ZERO },
            socket: (socket != 0).then_some((SocketId(socket), Gauges::default())),
            follows_loss: false,
        };
        if !bytes.is_empty() {
            self.traffic.take_payload(
                call.thread,
                Payload { head: bytes.to_vec(), length: bytes.len() as u64, tail: [0; 8] },
            );
        }
        self.traffic.take_call(&call, self.now);
        self
    }

    fn reads(&mut self, thread: u32, socket: u64, paths: &[&str]) -> &mut Self {
        let bytes: String =
            paths.iter().map(|path| format!("GET {path} HTTP/1.1\r\n\r\n")).collect();
        self.call(thread, Role::Receive, socket, bytes.len() as u64, bytes.as_bytes())
    }

    fn answers(&mut self, thread: u32, socket: u64) -> &mut Self {
        let bytes = b"HTTP/1.1 204 OK\r\n\r\n";
        self.call(thread, Role::Send, socket, bytes.len() as u64, bytes)
    }

    fn works(&mut self, thread: u32, calls: usize) -> &mut Self {
        (0..calls).fold(self, |scene, _| scene.call(thread, Role::Other, 0, 0, b""))
    }

    fn routes(&mut self) -> Vec<Route> {
        self.traffic.routes.take_routes(None)
    }

    /// Each route's microseconds of CPU time.
    fn costs(&mut self) -> Vec<Option<u64>> {
        self.routes().iter().map(|route| route.cost.cpu_user_ns.map(|ns| ns / 1000)).collect()
    }
}

#[test]
fn threads_that_serve_side_by_side_each_have_their_own_cost() {
    let mut scene = Scene::default();
    scene
        .works(1, 50)
        .reads(1, 7, &["/a"])
        .reads(2, 8, &["/b"])
        .works(1, 3)
        .works(2, 9)
        .answers(1, 7)
        .works(2, 1)
        .answers(2, 8);
    assert_eq!(scene.costs(), [Some(4), Some(11)]);
}

#[test]
fn a_request_that_a_reactor_read_goes_to_the_thread_that_answers() {
    let mut scene = Scene::default();
    scene.works(2, 50).reads(1, 7, &["/a"]).reads(1, 8, &["/b"]).works(1, 20);
    scene.works(2, 4).answers(2, 7).works(2, 9).answers(2, 8);
    assert_eq!(scene.costs(), [Some(4), Some(10)]);
}

#[test]
fn pipelined_requests_take_turns() {
    let mut scene = Scene::default();
    scene.reads(1, 7, &["/a", "/b"]).works(1, 2).answers(1, 7).works(1, 5).answers(1, 7);
    assert_eq!(scene.costs(), [Some(3), Some(6)]);
}

#[test]
fn interleaved_requests_are_counted_and_have_no_cost() {
    let mut scene = Scene::default();
    scene.reads(1, 7, &["/a"]).reads(1, 8, &["/b"]).answers(1, 8).works(1, 5).answers(1, 7);
    scene.reads(1, 7, &["/c"]).answers(1, 7);
    let routes = scene.routes();
    let seen: Vec<_> =
        routes.iter().map(|it| (it.count, it.cost.cpu_user_ns, it.fds_left_open)).collect();
    assert_eq!(seen, [(1, None, None), (1, None, None), (1, Some(1000), Some(0))]);
}

#[test]
fn a_file_is_left_open_until_anyone_closes_it() {
    let mut scene = Scene::default();
    scene.reads(1, 7, &["/a"]).call(1, Role::Open, 0, 30, b"/x").call(1, Role::Open, 0, 31, b"/y");
    scene.call(1, Role::Open, 0, 32, b"/z").call(1, Role::Close, 0, 31, b"").answers(1, 7);
    assert_eq!(scene.routes()[0].fds_left_open, Some(2));
    assert_eq!(scene.call(2, Role::Close, 0, 30, b"").routes()[0].fds_left_open, Some(1));
}

#[test]
fn a_connection_that_ends_unanswered_is_an_aborted_request() {
    let mut scene = Scene::default();
    let routes = scene.reads(1, 7, &["/a"]).call(1, Role::Close, 7, 0, b"").routes();
    assert_eq!((routes[0].count, routes[0].aborted), (1, 1));
}

#[test]
fn any_number_of_urls_and_connections_leaves_a_bounded_state_and_every_count() {
    let (mut scene, mut random) = (Scene::default(), fastrand::Rng::with_seed(1));
    scene.traffic.routes.heaviest = 10;
    for socket in 1..=100_000 {
        let path: String =
            (0..4).flat_map(|_| ['/', random.lowercase(), random.lowercase()]).collect();
        scene.reads(1, socket, &[&path]).answers(1, socket).call(1, Role::Close, socket, 0, b"");
    }
    let routes = scene.routes();
    assert!(
        routes.len() <= 501
            && scene.traffic.connections.is_empty()
            && scene.traffic.open.is_empty()
    );
    assert_eq!(routes.iter().map(|route| route.count).sum::<u64>(), 100_000);
    assert!(scene.traffic.routes.take_requests(|_| jiff::Timestamp::UNIX_EPOCH, None).len() <= 31);
}

#[test]
fn clients_that_never_finish_a_head_are_bounded_and_counted_and_leave_room_for_others() {
    let mut scene = Scene::default();
    let head = format!("GET /half HTTP/1.1\r\nCookie: {}", "a".repeat(60_000));
    for socket in 1..=1000 {
        scene.call(1, Role::Receive, socket, head.len() as u64, head.as_bytes());
    }
    let kept = scene.traffic.connections.len();
    assert!(kept * head.len() <= MAX_CONNECTION_BYTES / 2);
    assert_eq!(kept as u64 + scene.traffic.dropped, 1000);
    assert_eq!(scene.reads(1, 2000, &["/whole"]).answers(1, 2000).routes()[0].count, 1);
    (1..=2000).for_each(|socket| _ = scene.call(1, Role::Close, socket, 0, b""));
    assert_eq!(scene.traffic.connection_bytes, 0);
}

#[test]
fn a_block_goes_to_its_tasks_route_and_without_tasks_a_shared_thread_has_no_figure() {
    let mut scene = Scene::default();
    scene.reads(1, 1, &["/cart"]).answers(1, 1);
    for _ in 0..5 {
        scene.reads(1, 1, &["/cart"]).reads(1, 2, &["/search"]).answers(1, 1).answers(1, 2);
    }
    let retained = |scene: &mut Scene| -> Vec<_> {
        let routes = scene.traffic.routes.take_routes(Some(&[(RouteId(0), 9.0)].into()));
        routes.iter().map(|it| (it.retained_bytes, it.fds_left_open)).collect()
    };
    assert_eq!(retained(&mut scene), [(None, None); 2]);

    scene.reads(1, 1, &["/cart"]).reads(1, 2, &["/search"]);
    for (method, address) in [("GET", 1), ("PUT", 2)] {
        let request = Some(RequestFingerprint::of(method, b"/cart"));
        scene.traffic.take_block(ThreadId(1), request, Address(address), scene.now);
    }
    let born = scene.now;
    scene.answers(1, 2).answers(1, 1);
    assert_eq!(scene.traffic.routes.claimed, [(Address(1), born, RouteId(0))]);
    assert_eq!(retained(&mut scene), [(Some(9), None), (Some(0), None)]);
}
