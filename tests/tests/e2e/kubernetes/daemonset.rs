//! The shipped image and manifest, under a real API server, kubelet and containerd.

use std::thread::sleep;
use std::time::Duration;

use memtide_tests::*;

use super::cluster::Cluster;
use crate::outputs::shipped;

const SHOP: &str = "
apiVersion: v1
kind: Namespace
metadata: { name: shop }
---
apiVersion: v1
kind: Pod
metadata: { name: web-1, namespace: shop }
spec:
  nodeName: node-1
  containers:
    - { name: app, image: 'localhost/shop:1.4', args: [leak], resources: { limits: { memory: 1Gi } } }
";

/// The first leak of a heap that opens in another container than this one.
fn next_leak(cluster: &Cluster, seen: &Value) -> Value {
    let mut found = None;
    wait_until("a leak is named", || {
        // Reading the whole log in a tight loop would starve the cluster.
        sleep(Duration::from_millis(500));
        let log = cluster.log("memtide", "stdout");
        let leaks = log.lines().filter(|line| line.contains(r#""type":"leak""#));
        let mut leaks = leaks.map(|line| StreamCheck::lone_line(line.as_bytes()));
        found = leaks
            .find(|it| it.opens("heap") && it["comm"] == "service" && it["container"] != *seen);
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn the_daemonset_names_a_neighbours_leak_and_knows_it_again_after_a_restart() {
    let program = Workload::new("service.c");
    let cluster = Cluster::start(&[("localhost/shop:1.4", &program.build())]);
    let quick = [("--interval=1m", "--interval=1s"), ("--window=15m", "--window=6s")];
    let manifest = shipped("kubernetes/memtide.yaml", &quick);
    for manifest in [&manifest, SHOP] {
        let applied = cluster.apply(manifest);
        assert!(applied.status.success() && applied.stderr.is_empty(), "{applied:?}");
    }
    let mistyped = cluster.apply(&manifest.replace("hostPID", "hostPid"));
    assert!(!mistyped.status.success() && mistyped.stderr.contains("hostPid"), "{mistyped:?}");
    // The node has a taint, and a pod is ready only once the kubelet's probe has passed.
    output_of(&mut cluster.kubectl("rollout status --namespace memtide daemonset/memtide"));

    let leak = next_leak(&cluster, &Value::Null);
    let names = ["host", "namespace", "pod", "container_name", "image"].map(|it| leak.text(it));
    assert_eq!(names, ["node-1", "shop", "web-1", "app", "localhost/shop:1.4"]);
    assert_eq!(
        leak["location"],
        format!("remember_visitor (service.c:{})", program.line_of("/* the leak */"))
    );
    assert_eq!(leak["limit_bytes"], 1 << 30);
    let id =
        "get pod --namespace shop web-1 -o jsonpath={.status.containerStatuses[0].containerID}";
    wait_until("the kubelet reports the same container", || {
        output_of(&mut cluster.kubectl(id)) == format!("containerd://{}", leak.text("container"))
    });

    // The same signal as the kernel's, which would be sent in a guest only.
    output_of(cluster.command("sh").args(["-c", &format!("kill -KILL {}", leak["pid"])]));
    let again = next_leak(&cluster, &leak["container"]);
    assert_eq!([&again["finding_id"], &again["pod"]], [&leak["finding_id"], &leak["pod"]]);

    let mut by_name = cluster.command(memtide_path());
    let events =
        checked_events(&output_of(by_name.args("watch --namespace shop --duration 1s".split(' '))));
    let reports = events.of("memory");
    let mut comms: Vec<_> = reports.iter().map(|it| (it.text("comm"), it.text("pod"))).collect();
    comms.sort();
    comms.dedup();
    assert_eq!(comms, [("pause", "web-1"), ("service", "web-1")]);
    assert_eq!(cluster.log("memtide", "stderr"), "");
}
