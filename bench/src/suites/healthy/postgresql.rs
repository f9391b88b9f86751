//! PostgreSQL, and a pool of connections that read and update one table.

use memtide_tests::{Postgres, Process, output_of};

use super::server::{Server, workload};
use super::traffic;

const CONNECTIONS: usize = 4;
/// Pools replace their connections now and then. This makes one last for about ten minutes.
const STATEMENTS_PER_CONNECTION: u64 = 4000;
/// As in `orders.sql`.
const ORDERS: u64 = 50_000;

pub fn start() -> Server {
    let cluster = Postgres::start();
    let port = cluster.port;
    output_of(cluster.psql().arg("--file").arg(workload("orders.sql")));

    let mut pool = [(); CONNECTIONS].map(|()| Process::spawn(&mut cluster.psql()));
    Server::new(cluster.postmaster.pid(), cluster, move |random| {
        let connection = &mut pool[(random >> 16) as usize % CONNECTIONS];
        if random % STATEMENTS_PER_CONNECTION == 0 {
            *connection = Process::spawn(&mut Postgres::psql_to(port));
        }
        connection.order(&format!("{};\n\\echo done", statement(random)));
    })
}

fn statement(random: u64) -> String {
    let id = traffic::key(random, ORDERS);
    match random % 20 {
        0 => format!(
            "SELECT customer, sum(total) FROM orders WHERE id BETWEEN {id} AND {id} + 2000 \
             GROUP BY 1 ORDER BY 2"
        ),
        1..5 => format!("UPDATE orders SET total = (total + 1) % 997 WHERE id = {id}"),
        5..10 => format!("SELECT * FROM orders WHERE customer = {id} % 2000 ORDER BY total"),
        _ => format!("SELECT * FROM orders WHERE id = {id}"),
    }
}
