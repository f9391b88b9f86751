//! The Grafana dashboard's queries, put to Debian's Prometheus.

use memtide_tests::*;

use super::names::Node;
use crate::outputs::metrics::Prometheus;
use crate::outputs::{shipped, tell};

#[test]
fn every_query_has_data_while_a_pod_leaks() {
    let (node, port) = (Node::new(), free_port());
    let pod = node.pod();
    let container = node.container(&pod, "shop", "web-1");
    container.limit_memory(4 << 30);
    let mut service = node.start(&container, workload("service.c"));
    tell(&mut service, "leak");
    let _memtide = node
        .watch(&format!("--namespace shop --interval 500ms --window 3s --heap on --listen {port}"));
    let prometheus = Prometheus::scraping(port);

    let dashboard: Value = shipped("grafana/memtide.json", &[]).parse().unwrap();
    let queries = dashboard.list("panels").iter().flat_map(|panel| panel.list("targets"));
    assert!(queries.clone().count() > 10);
    for query in queries {
        let query = query.text("expr").replace("$instance", ".*").replace("$__range", "6h");
        for namespace in [".*", "shop"] {
            let query = query.replace("$namespace", namespace);
            wait_until(&format!("{query} has data"), || prometheus.ask(&query).is_some());
        }
    }
    for variable in dashboard["templating"].list("list").iter().filter(|it| it.is("query")) {
        let arguments =
            variable.text("query").trim_start_matches("label_values(").trim_end_matches(')');
        let (metric, label) = arguments.split_once(", ").unwrap();
        assert!(prometheus.ask(&format!("{metric}{{{label}!=''}}")).is_some(), "{variable}");
    }
    wait_until("the alert names the pod", || {
        prometheus.ask("ALERTS{alertname='MemoryLeak', namespace='shop', pod='web-1'}").is_some()
    });
}
