//! Rows read on each node and bytes sent to the coordinator, on one, two and four Citus workers.

use super::{figure, print_header, print_row};
use crate::toolchain::{Toolchain, work_folder};
use crate::workload::{CREATE_LOG, NewRows, access_log_rows};
use anyhow::{Result, ensure};
use postgres::Client;
use strata_devserver::Server;

const ROWS: i64 = 300_000;
const END: &str = "2024-01-08";

const METHOD: &str = "\
300,000 rows of the access log (10 hours), distributed by tenant (user_id % 1000) over 16 shards. `by_tenant` has hours by tenant, and `by_endpoint`
has hours by endpoint with a level of days. Each has a count, an average and a `uniq` of users. Rows read are those of strata.query_log on the busiest node, and
of strata.job_history for a refresh. Bytes are those that EXPLAIN ANALYZE reports as received from the nodes.";

const READS: [(&str, &str); 5] = [
    (
        "the table: days by endpoint",
        "SELECT time_bucket('1 day', ts), endpoint, count(*), avg(latency_ms), uniq(user_id) FROM access_log GROUP BY 1, 2",
    ),
    ("the level: days by endpoint", "TABLE daily"),
    ("hours of one endpoint", "SELECT * FROM by_endpoint WHERE endpoint = '/api/7'"),
    (
        "the table: hours of one tenant",
        "SELECT time_bucket('1 hour', ts), count(*), avg(latency_ms), uniq(user_id) FROM access_log WHERE tenant = 7 GROUP BY 1",
    ),
    ("hours of one tenant", "SELECT * FROM by_tenant WHERE tenant = 7"),
];

pub fn run(toolchain: &Toolchain) -> Result<()> {
    ensure!(
        Server::has_extension(&toolchain.pg_config, "citus")?,
        "set STRATA_PG_CONFIG to a PostgreSQL that has Citus"
    );
    println!("\n{METHOD}");
    print_header(&[
        "workers",
        "",
        "nodes that read",
        "rows read on the busiest",
        "kB to the coordinator",
    ]);
    [1, 2, 4].into_iter().try_for_each(|workers| measure(toolchain, workers))
}

fn measure(toolchain: &Toolchain, workers: usize) -> Result<()> {
    let start = |number: usize| -> Result<Server> {
        let mut server =
            Server::at(&toolchain.pg_config, &work_folder()?.join(format!("node-{number}")))?;
        server.make_temporary()?;
        server.create_node(&[
            "strata.worker = off",
            "strata.log_min_memory = 0",
            "citus.shard_count = 16",
            "max_locks_per_transaction = 256",
            "jit = off",
        ])?;
        Ok(server)
    };
    let servers = (0..=workers).map(start).collect::<Result<Vec<_>>>()?;
    let mut nodes =
        servers.iter().map(|server| server.connect("postgres")).collect::<Result<Vec<_>>>()?;
    let mut coordinator = nodes.remove(0);
    coordinator
        .batch_execute(&format!("SELECT citus_set_coordinator_host({})", servers[0].address()))?;
    servers[1..].iter().try_for_each(|worker| {
        coordinator.batch_execute(&format!("SELECT citus_add_node({})", worker.address()))
    })?;
    load(&mut coordinator)?;

    const REFRESHED: &str =
        "SELECT coalesce(sum(rows_read), 0)::bigint FROM strata.job_history WHERE started_at > $1";
    const SCANNED: &str = "SELECT coalesce(sum(rows_read), 0)::bigint FROM strata.query_log WHERE started_at > $1 AND query ~ '(access_log|strata_storage_\\d+)_\\d+'";
    let mut report = |name: &str, coordinator: &mut Client, statement: &str| {
        let is_refresh = statement.starts_with("REFRESH");
        let since: std::time::SystemTime =
            coordinator.query_one("SELECT clock_timestamp()", &[])?.get(0);
        coordinator.batch_execute(statement)?;
        let count = |node: &mut Client| {
            Ok(node.query_one(if is_refresh { REFRESHED } else { SCANNED }, &[&since])?.get(0))
        };
        let rows = nodes.iter_mut().map(count).collect::<Result<Vec<i64>>>()?;
        let (busy, most) = (
            rows.iter().filter(|&&rows| rows > 0).count(),
            rows.iter().max().copied().unwrap_or(0),
        );
        let sent = if is_refresh {
            String::new()
        } else {
            figure(kilobytes_sent(coordinator, statement)?)
        };
        print_row(&[workers.to_string(), name.into(), busy.to_string(), most.to_string(), sent]);
        anyhow::Ok(())
    };
    report("first build of `by_endpoint`", &mut coordinator, "REFRESH MATERIALIZED VIEW daily")?;
    let insert =
        NewRows::after(ROWS, END).insert(10_000).replace("INTO access_log", "INTO incoming");
    coordinator.batch_execute(&format!("TRUNCATE incoming; {insert}; {SPREAD}"))?;
    report("its refresh after 10,000 rows", &mut coordinator, "REFRESH MATERIALIZED VIEW daily")?;
    coordinator.batch_execute("REFRESH MATERIALIZED VIEW by_tenant")?;
    coordinator.batch_execute("SELECT run_command_on_workers('ANALYZE')")?;
    READS.into_iter().try_for_each(|(name, query)| report(name, &mut coordinator, query))
}

const SPREAD: &str = "INSERT INTO access_log SELECT *, user_id % 1000 FROM incoming";

fn load(coordinator: &mut Client) -> Result<()> {
    let rollup = |name: &str, key: &str| {
        format!(
            "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS
             SELECT time_bucket('1 hour', ts) AS bucket, {key}, count(*), avg(latency_ms), uniq(user_id) FROM access_log GROUP BY 1, 2 WITH NO DATA"
        )
    };
    let steps = [
        "CREATE EXTENSION pg_strata",
        &format!(
            "{CREATE_LOG}; CREATE TABLE incoming (LIKE access_log); ALTER TABLE access_log ADD tenant integer"
        ),
        "SELECT create_distributed_table('access_log', 'tenant')",
        &format!(
            "SELECT setseed(0); INSERT INTO incoming {}; {SPREAD}",
            access_log_rows(0..ROWS, END)
        ),
        &rollup("by_tenant", "tenant"),
        &rollup("by_endpoint", "endpoint"),
        "SELECT strata.add_level('daily', 'by_endpoint', '1 day')",
    ];
    Ok(steps.into_iter().try_for_each(|step| coordinator.batch_execute(step))?)
}

fn kilobytes_sent(coordinator: &mut Client, query: &str) -> Result<f64> {
    let plan: Vec<String> = coordinator
        .query(&format!("EXPLAIN ANALYZE {query}"), &[])?
        .iter()
        .map(|row| row.get(0))
        .collect();
    let sizes: Vec<&str> = plan
        .iter()
        .filter_map(|line| line.trim().strip_prefix("Tuple data received from nodes: "))
        .collect();
    Ok(coordinator
        .query_one(
            "SELECT sum(pg_size_bytes(size))::float8 / 1024 FROM unnest($1::text[]) AS size",
            &[&sizes],
        )?
        .get(0))
}
