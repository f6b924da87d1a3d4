//! Updates and joins, beside TimescaleDB, pg_ivm and the query itself.

use super::contenders::System;
use super::crowd::Crowd;
use super::{database_with, figure, print_header, print_row, set_worker, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

const ROUNDS: usize = 5;

const CREATE: &str = "CREATE TABLE orders (id bigint NOT NULL, at timestamptz NOT NULL, customer integer, status integer, total numeric(12, 2))";
const FILL: &str = "SELECT setseed(0.5);
    INSERT INTO orders SELECT n, timestamptz '2024-01-01' + n * interval '30 days' / 2000000, floor(random() * 100000), floor(random() * 5), random() * 500
    FROM generate_series(0, 1999999) AS n;
    CREATE INDEX ON orders (id); CREATE INDEX IF NOT EXISTS orders_at_idx ON orders (at); CREATE INDEX ON orders (customer)";

const BY_STATUS: &str = "SELECT time_bucket('1 day', at) AS day, status, count(*), sum(total), avg(total) FROM orders GROUP BY 1, 2";
const BY_MONTH: &str = "SELECT time_bucket('1 month', at) AS month, customer, count(*), sum(total), max(total) FROM orders GROUP BY 1, 2";
const BY_MINUTE: &str = "SELECT time_bucket('1 minute', at) AS minute, status, count(*), sum(total), max(total) FROM orders GROUP BY 1, 2";
const BY_CUSTOMER: &str = "SELECT customer, count(*), sum(total) FROM orders GROUP BY 1";

fn update(rows: usize) -> String {
    format!(
        "UPDATE orders SET status = (status + 1) % 5, total = random() * 500
         WHERE id = ANY (ARRAY(SELECT floor(random() * 2000000)::bigint FROM generate_series(1, {rows})))"
    )
}

/// Medians in ms, after each of several rounds of one change.
struct Times {
    query: f64,
    read: f64,
    refresh: f64,
    peer: Option<f64>,
}

/// Runs `change`, and then reads and refreshes the rollup `summary` of `query`. `peer` has a TimescaleDB one.
fn after(
    change: &str,
    query: &str,
    own: &mut Client,
    mut peer: Option<&mut Client>,
) -> Result<Times> {
    let refresh = System::Strata.refresh("summary");
    let times =
        alternate(3 + usize::from(peer.is_some()), ROUNDS, |side| match (side, &mut peer) {
            (0, _) => {
                own.batch_execute(change)?;
                time_query(own, query)
            }
            (1, _) => time_query(own, "TABLE summary"),
            (3, Some(peer)) => {
                peer.batch_execute(change)?;
                time_query(peer, &refresh)
            }
            _ => time_query(own, &refresh),
        })?;
    Ok(Times {
        query: median(&times[0]),
        read: median(&times[1]),
        refresh: median(&times[2]),
        peer: times.get(3).map(|it| median(it)),
    })
}

#[derive(Clone, Copy)]
enum Target {
    /// How many times faster than the query the read is to be.
    Read(f64),
    /// The same for the refresh.
    Refresh(f64),
    /// How many times faster than TimescaleDB's the refresh is to be.
    Peer(f64),
}

fn print_times(name: &str, times: &Times, targets: &[Target]) {
    let Times { query, read, refresh, peer } = *times;
    let figures = [
        Some(query),
        Some(read),
        Some(refresh),
        peer,
        Some(query / read),
        Some(query / refresh),
        peer.map(|peer| peer / refresh),
    ];
    let judge = |target: &Target| match *target {
        Target::Read(least) => verdict(format!("read {least}"), query / read >= least),
        Target::Refresh(least) => verdict(format!("refresh {least}"), query / refresh >= least),
        Target::Peer(least) => verdict(
            format!("against TimescaleDB {least}"),
            peer.is_none_or(|peer| peer / refresh >= least),
        ),
    };
    let targets = targets.iter().map(judge).collect::<Vec<_>>().join(", ");
    print_row(
        &[&[name.into()], &figures.map(|it| it.map(figure).unwrap_or_default())[..], &[targets]]
            .concat(),
    );
}

fn print_times_header() {
    print_header(&[
        "ms",
        "the query",
        "read",
        "refresh",
        "TimescaleDB's refresh",
        "query over read",
        "query over refresh",
        "TimescaleDB over refresh",
        "target",
    ]);
}

pub fn run(server: &Server) -> Result<()> {
    let (mut own, mut peer) =
        (strata_database(server, "orders")?, System::Timescale.database(server, "orders")?);
    own.batch_execute(&format!("{CREATE}; {FILL}"))?;
    match &mut peer {
        Some(peer) => peer.batch_execute(&format!(
            "{CREATE}; SELECT create_hypertable('orders', 'at'); {FILL}"
        ))?,
        None => println!("TimescaleDB is not installed, so it is left out."),
    }
    println!(
        "\n2,000,000 orders. Each change is followed by the query, a read of the whole rollup and a refresh. Medians of {ROUNDS}."
    );
    print_times_header();
    use Target::{Peer, Read, Refresh};
    type Steps<'a> = &'a [(usize, &'a [Target])];
    let rollups: [(&str, &str, Steps<'_>); 4] = [
        (
            "day and status",
            BY_STATUS,
            &[(1_000, &[Peer(50.0), Read(100.0)]), (100_000, &[Read(0.8)])],
        ),
        (
            "month and customer",
            BY_MONTH,
            &[(1, &[Peer(200.0)]), (1_000, &[Peer(30.0)]), (100_000, &[Read(0.8)])],
        ),
        ("minute and status", BY_MINUTE, &[(4_000, &[Read(0.8)])]),
        ("customer alone", BY_CUSTOMER, &[(1_000, &[Refresh(20.0)])]),
    ];
    for (name, query, steps) in rollups {
        let mut peer = peer.as_mut().filter(|_| query != BY_CUSTOMER);
        for (system, client) in std::iter::once((System::Strata, &mut own))
            .chain(peer.as_deref_mut().map(|it| (System::Timescale, it)))
        {
            client.batch_execute("DROP MATERIALIZED VIEW IF EXISTS summary")?;
            client.batch_execute(&system.create("summary", query))?;
            client.batch_execute("VACUUM ANALYZE")?;
        }
        for &(rows, targets) in steps {
            let times = after(
                &update(rows),
                query,
                &mut own,
                peer.as_deref_mut().filter(|_| rows < 100_000),
            )?;
            print_times(&format!("{name}, {rows} updated"), &times, targets);
        }
    }
    backlog(server, &mut own)?;
    hot_customer(server, &mut own)?;
    joins(&mut strata_database(server, "joins")?)
}

/// `own` has the rollup by customer.
fn backlog(server: &Server, own: &mut Client) -> Result<()> {
    const CHURN: &str = "DO $$ BEGIN FOR n IN 1..100000 LOOP UPDATE orders SET total = n % 499 WHERE id = n % 10; COMMIT; END LOOP; END $$";
    let one = |from: &str| format!("SELECT * FROM ({from}) AS all_customers WHERE customer = 77");
    let reads =
        ["TABLE summary".into(), BY_CUSTOMER.into(), one("TABLE summary"), one(BY_CUSTOMER)];
    let measure = |name: &str, own: &mut Client| -> Result<()> {
        let times = alternate(reads.len(), ROUNDS, |side| time_query(own, &reads[side]))?;
        print_row(
            &[vec![name.into()], times.iter().map(|it| figure(median(it))).collect()].concat(),
        );
        Ok(())
    };
    println!("\nThe rollup by customer, with the worker off. Medians of {ROUNDS}.");
    print_header(&["ms", "all customers", "their query", "another customer", "its query"]);
    measure("nothing pending", own)?;
    own.batch_execute(CHURN)?;
    measure("100,000 updates of ten rows pending", own)?;
    let mut long = server.connect("orders")?;
    long.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")?;
    own.batch_execute(&System::Strata.refresh("summary"))?;
    measure("refreshed, with an older transaction open", own)
}

/// `own` has the rollup by customer.
fn hot_customer(server: &Server, own: &mut Client) -> Result<()> {
    const SAME_CUSTOMER: &str = "UPDATE orders SET customer = 0 WHERE id < 8";
    let update = |writer: usize| format!("UPDATE orders SET total = total + 1 WHERE id = {writer}");
    own.batch_execute(SAME_CUSTOMER)?;
    set_worker(own, true)?;
    let ours = Crowd::run(server, "orders", update)?;
    set_worker(own, false)?;
    let theirs = database_with(server, "ivm", &["pg_ivm"])?.map(|mut ivm| {
        ivm.batch_execute(&format!("{CREATE}; {FILL}; {SAME_CUSTOMER}; ANALYZE; SELECT pgivm.create_immv('summary', '{BY_CUSTOMER}')"))?;
        Crowd::run(server, "ivm", update)
    });
    let theirs = theirs.transpose()?;
    println!(
        "\nEight writers each update an order of one customer, for 10 s. Their waits are sampled every 10 ms."
    );
    print_header(&["", "transactions a second", "samples that wait for a lock", "target"]);
    let is_met =
        ours.waits == 0 && theirs.as_ref().is_none_or(|it| ours.per_second >= 2.0 * it.per_second);
    let row = |name: &str, crowd: &Crowd, target: String| {
        print_row(&[
            name.into(),
            figure(crowd.per_second),
            format!("{} of {}", crowd.waits, crowd.samples),
            target,
        ])
    };
    row("pg_strata", &ours, verdict("no waits, and twice pg_ivm".into(), is_met));
    theirs.iter().for_each(|theirs| row("pg_ivm", theirs, String::new()));
    Ok(())
}

const SHOP: &str = "
    CREATE TABLE customers (id integer PRIMARY KEY, country text); CREATE TABLE products (id integer PRIMARY KEY, category text, price numeric(8, 2));
    CREATE TABLE orders (id serial PRIMARY KEY, at timestamptz, customer integer);
    CREATE TABLE items (order_id integer, product integer, amount integer); CREATE TABLE events (order_id integer, kind integer);
    INSERT INTO customers SELECT n, 'country ' || n % 20 FROM generate_series(0, 999) AS n;
    INSERT INTO products SELECT n, 'category ' || n % 10, 1 + n % 90 FROM generate_series(0, 9999) AS n;
    CREATE INDEX ON orders (at); CREATE INDEX ON orders (customer); CREATE INDEX ON items (order_id); CREATE INDEX ON items (product); CREATE INDEX ON events (order_id)";
const REVENUE: &str = "SELECT time_bucket('1 month', at), country, category, count(*), sum(amount * price)
    FROM orders JOIN items ON items.order_id = orders.id JOIN events ON events.order_id = orders.id
    JOIN products ON products.id = product JOIN customers ON customers.id = customer GROUP BY 1, 2, 3";

/// Orders with their items and events. `at` may use `n`.
fn new_orders(count: usize, at: &str) -> String {
    format!(
        "WITH new AS (INSERT INTO orders (at, customer) SELECT {at}, floor(random() * 1000) FROM generate_series(1, {count}) AS n RETURNING id),
              bought AS (INSERT INTO items SELECT id, floor(random() * 10000), 1 + line FROM new, generate_series(0, 2) AS line)
         INSERT INTO events SELECT id, kind FROM new, generate_series(1, 5) AS kind"
    )
}

fn joins(client: &mut Client) -> Result<()> {
    client.batch_execute(&format!(
        "{SHOP}; {}",
        new_orders(100_000, "now() - (100000 - n) * interval '5 minutes'")
    ))?;
    client.batch_execute("VACUUM ANALYZE")?;
    client.batch_execute(&System::Strata.create("summary", REVENUE))?;
    println!(
        "\nMonthly revenue by country and category, over five tables and 1,500,000 joined rows."
    );
    print_times_header();
    let price = "UPDATE products SET price = price + 1 WHERE id = 77".to_owned();
    for (name, change, least) in [
        ("10 new orders", new_orders(10, "now()"), 10.0),
        ("1,000 new orders", new_orders(1_000, "now()"), 3.0),
        ("one changed price", price, 10.0),
    ] {
        print_times(name, &after(&change, REVENUE, client, None)?, &[Target::Refresh(least)]);
    }
    Ok(())
}
