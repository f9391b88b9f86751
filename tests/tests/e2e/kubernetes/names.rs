//! Targets and events by name, on a node that is only a runtime's files and a kubelet's cgroups.

use std::fs;
use std::path::Path;
use std::process::Command;

use memtide_tests::*;
use serde_json::json;

use crate::outputs::metrics::request;
use crate::outputs::tell;
use crate::support::{COUNT, JUDGE, MARK, first_leak, shell};

/// Its first process has a `/run`, a `/var/lib` and a `/var/log` of its own.
pub struct Node {
    pub inside: PidNamespace,
    kubepods: Cgroup,
}

fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}

impl Node {
    pub fn new() -> Self {
        let inside = PidNamespace::create();
        let script = "for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done";
        inside.within(|| output_of(&mut shell(script)));
        Self { inside, kubepods: Cgroup::new(Hierarchy::Memory) }
    }

    pub fn pod(&self) -> Cgroup {
        self.kubepods.child(&format!("kubepods-pod{}.slice", random_hex(32)))
    }

    /// The container `app` in a pod, as containerd describes it.
    pub fn container(&self, pod: &Cgroup, namespace: &str, name: &str) -> Cgroup {
        let id = random_hex(64);
        let bundle = json!({ "annotations": {
            "io.kubernetes.cri.sandbox-namespace": namespace,
            "io.kubernetes.cri.sandbox-name": name,
            "io.kubernetes.cri.container-name": "app",
            "io.kubernetes.cri.image-name": "hub/web:1.4",
        }});
        self.write(
            &format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
            &bundle,
        );
        pod.child(&format!("cri-containerd-{id}.scope"))
    }

    fn write(&self, path: &str, content: &Value) {
        self.inside.within(|| {
            fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
            fs::write(path, content.to_string()).unwrap();
        });
    }

    pub fn start(&self, cgroup: &Cgroup, mut program: Command) -> Process {
        self.inside.within(|| Process::ready(cgroup.enter(&mut program)))
    }

    pub fn watch(&self, flags: &str) -> Memtide {
        self.inside.within(|| Memtide::watch(flags))
    }
}

#[test]
fn pods_are_followed_by_name_now_and_later_and_across_a_restart() {
    let node = Node::new();
    let pods = [(); 4].map(|()| node.pod());
    let names = [("shop", "web-1"), ("shop", "db-1"), ("staging", "web-1")];
    let containers: Vec<_> =
        names.iter().zip(&pods).map(|(it, pod)| node.container(pod, it.0, it.1)).collect();
    let mut running: Vec<_> =
        containers.iter().map(|it| node.start(it, workload("puppet.c"))).collect();
    let mut memtide =
        node.watch(&format!("--namespace shop --pod web-* --host-name node-1 {COUNT}"));
    running.iter_mut().for_each(|it| it.order("mark 1"));

    // No wait: a container of a known pod is followed from its first instruction.
    let restarted = node.container(&pods[0], "shop", "web-1");
    let mut restarted = node.start(&restarted, workload("puppet.c"));
    restarted.order("mark 10");
    let late = node.container(&pods[3], "shop", "web-2");
    let mut late = node.start(&late, workload("puppet.c"));
    let totals =
        memtide.wait_for("the new pod", |event| event.is("cgroup") && event["pod"] == "web-2");
    assert!(totals["container_name"] == "app" && totals["processes"] == 1, "{totals}");
    late.order("mark 100");

    let events = memtide.stop();
    assert_eq!(events.count(MARK), 111);
    for event in events.of("memory") {
        let names = ["host", "namespace", "container_name", "image"].map(|it| event.text(it));
        assert_eq!(names, ["node-1", "shop", "app", "hub/web:1.4"]);
    }

    let folder = scratch();
    let recording = folder.path().join("events");
    fs::write(&recording, events.iter().map(|event| format!("{event}\n")).collect::<String>())
        .unwrap();
    let report = output_of(memtide_command("report --pod *-2").arg(recording));
    assert!(report.contains("shop/web-2/app") && !report.contains("web-1"), "{report}");
}

#[test]
fn a_killed_containers_finding_passes_to_the_series_of_its_restart() {
    let (node, port) = (Node::new(), free_port());
    let pod = node.pod();
    let [first, second] = [(); 2].map(|()| node.container(&pod, "shop", "web-1"));
    let mut killed = node.start(&first, workload("service.c"));
    tell(&mut killed, "leak");
    let mut memtide = node.watch(&format!("--pod web-1 {JUDGE} --heap on --listen {port}"));
    let old_id = first_leak(&mut memtide, "heap").text("container").to_owned();
    // It does not leak yet, and starts first so that a slow machine cannot outwait the finding.
    let _restarted = node.start(&second, workload("service.c"));
    killed.signal(Signal::KILL);
    wait_until("the new container has the finding", || {
        let (_, page) = request(port, "GET /metrics").unwrap();
        let mut findings =
            page.lines().filter(|it| it.starts_with("memtide_findings{") && it.ends_with(" 1"));
        findings.next().is_some_and(|it| !it.contains(&old_id)) && findings.next().is_none()
    });
}

#[test]
fn neighbours_are_measured_from_a_cgroup_namespace_of_memtides_own() {
    let node = Node::new();
    let (pod, own) = (node.pod(), node.pod());
    let container = node.container(&pod, "shop", "web-1");
    container.limit_memory(1 << 30);
    let _target = node.start(&container, workload("puppet.c"));
    // Such is every container that is not privileged, under cgroup v2.
    let mut confined = Command::new(require::program("unshare"));
    confined.arg("--cgroup").arg(memtide_path()).args(format!("watch --all {COUNT}").split(' '));
    let mut memtide = node.inside.within(|| Memtide::start(own.enter(&mut confined)));
    let totals =
        memtide.wait_for("its totals", |event| event.is("cgroup") && event["pod"] == "web-1");
    assert!(totals["cgroup"] == container.name() && totals["limit_bytes"] == 1 << 30, "{totals}");
}

#[test]
fn an_unknown_runtimes_container_is_named_once_the_kubelet_links_its_log() {
    let (node, id) = (Node::new(), random_hex(64));
    let container = node.kubepods.child(&id);
    let mut target = node.start(&container, workload("puppet.c"));
    let mut memtide = node.watch(&format!("--container {id} {COUNT}"));
    assert!(memtide.wait_for("a report", |event| event.is("memory"))["pod"].is_null());
    node.write(&format!("/var/log/containers/web-1_shop_app-{id}.log"), &Value::Null);
    memtide.wait_for("its names", |event| event.is("cgroup") && event["pod"] == "web-1");
    target.order("mark 1");
    assert_eq!(memtide.stop().of("syscalls").last().unwrap()["namespace"], "shop");
}

#[test]
fn a_docker_container_is_found_by_its_name() {
    let (node, id) = (Node::new(), random_hex(64));
    let config = json!({ "Name": "/Shop_1", "Config": { "Image": "shop:2", "Labels": {} } });
    node.write(&format!("/var/lib/docker/containers/{id}/config.v2.json"), &config);
    let container = node.kubepods.child(&format!("docker-{id}.scope"));
    let _target = node.start(&container, workload("puppet.c"));
    let report = node
        .watch(&format!("--container Shop_1 {COUNT}"))
        .wait_for("a report", |it| it.is("memory"));
    assert_eq!(
        ["container", "container_name", "image"].map(|it| report.text(it)),
        [&id, "Shop_1", "shop:2"]
    );
}

/// So runc starts a container, and its first process may be gone before memtide asks where it went.
#[test]
fn the_child_of_a_process_that_moved_and_ended_is_in_its_container() {
    let node = Node::new();
    let pod = node.pod();
    let container = node.container(&pod, "shop", "web-1");
    let mut memtide = node.watch(&format!("--all {COUNT}"));
    let mut runtime = node.start(&pod, workload("puppet.c"));
    memtide.next_report();

    memtide.process.signal(Signal::STOP);
    wait_until("it stops", || proc::status(memtide.process.pid(), "State").starts_with('T'));
    container.add(runtime.pid());
    let parent = node.inside.pid_of(&runtime);
    runtime.send("fork-and-leave");
    wait_until("the parent ends", || runtime.status().is_some());
    memtide.process.signal(Signal::CONT);
    let first = memtide
        .wait_for("the child", |event| event.is("memory") && event.int("pid") > parent.into());
    assert_eq!(first["pod"], "web-1", "{first}");
}
