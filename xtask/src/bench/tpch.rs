//! TPC-H's queries as rollups, under changes. The crate `tpchgen` has the data and the queries.

use super::contenders::System;
use super::{database_with, figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::{Context, Result, ensure};
use postgres::Client;
use std::fmt::Display;
use std::io::Write;
use strata_devserver::Server;
use tpchgen::generators::*;

const SCALE: f64 = 0.1;
const ROUNDS: usize = 5;

const TABLES: &str = "
    CREATE TABLE region (r_regionkey integer, r_name char(25), r_comment varchar(152));
    CREATE TABLE nation (n_nationkey integer, n_name char(25), n_regionkey integer, n_comment varchar(152));
    CREATE TABLE part (p_partkey integer, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25), p_size integer,
        p_container char(10), p_retailprice numeric(15, 2), p_comment varchar(23));
    CREATE TABLE supplier (s_suppkey integer, s_name char(25), s_address varchar(40), s_nationkey integer, s_phone char(15),
        s_acctbal numeric(15, 2), s_comment varchar(101));
    CREATE TABLE partsupp (ps_partkey integer, ps_suppkey integer, ps_availqty integer, ps_supplycost numeric(15, 2), ps_comment varchar(199));
    CREATE TABLE customer (c_custkey integer, c_name varchar(25), c_address varchar(40), c_nationkey integer, c_phone char(15),
        c_acctbal numeric(15, 2), c_mktsegment char(10), c_comment varchar(117));
    CREATE TABLE orders (o_orderkey integer, o_custkey integer, o_orderstatus char(1), o_totalprice numeric(15, 2), o_orderdate date,
        o_orderpriority char(15), o_clerk char(15), o_shippriority integer, o_comment varchar(79));
    CREATE TABLE lineitem (l_orderkey integer, l_partkey integer, l_suppkey integer, l_linenumber integer, l_quantity numeric(15, 2),
        l_extendedprice numeric(15, 2), l_discount numeric(15, 2), l_tax numeric(15, 2), l_returnflag char(1), l_linestatus char(1),
        l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), l_comment varchar(44))";

/// The primary keys, and an index for each foreign key.
const INDEXES: &str = "
    ALTER TABLE region ADD PRIMARY KEY (r_regionkey); ALTER TABLE nation ADD PRIMARY KEY (n_nationkey);
    ALTER TABLE part ADD PRIMARY KEY (p_partkey); ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey);
    ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey); ALTER TABLE customer ADD PRIMARY KEY (c_custkey);
    ALTER TABLE orders ADD PRIMARY KEY (o_orderkey); ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
    CREATE INDEX ON nation (n_regionkey); CREATE INDEX ON supplier (s_nationkey); CREATE INDEX ON partsupp (ps_suppkey);
    CREATE INDEX ON customer (c_nationkey); CREATE INDEX ON orders (o_custkey);
    CREATE INDEX ON lineitem (l_partkey, l_suppkey); CREATE INDEX ON lineitem (l_suppkey)";

/// For each query, the specification's parameters for validation, and how many rows it returns if that is limited.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|0.001", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

/// Returns what has to run first, and the query.
fn query(number: usize) -> Result<(String, String)> {
    let (values, limit) = PARAMETERS[number - 1];
    let template = tpchgen::q_and_a::queries::query(number as i32).context("no such query")?;
    // PostgreSQL takes no precision for the days of an interval.
    let mut text = template.replace("day (3)", "day").replace(":s", "0");
    for (at, value) in Vec::from_iter(values.split('|').enumerate()).into_iter().rev() {
        text = text.replace(&format!(":{}", at + 1), value);
    }
    let statements = Vec::from_iter(text.split(';').map(str::trim));
    let at = statements.iter().position(|it| it.starts_with("select")).context("no SELECT")?;
    Ok((
        statements[..at].join(";"),
        format!("{}{}", statements[at], limit.map(|it| format!(" limit {it}")).unwrap_or_default()),
    ))
}

fn copy(client: &mut Client, table: &str, rows: impl Iterator<Item = impl Display>) -> Result<()> {
    let mut writer = client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"))?;
    for row in rows {
        writeln!(writer, "{}", row.to_string().trim_end_matches('|'))?;
    }
    writer.finish()?;
    Ok(())
}

fn load(client: &mut Client) -> Result<()> {
    client.batch_execute(TABLES)?;
    copy(client, "region", RegionGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "nation", NationGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "part", PartGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "supplier", SupplierGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "partsupp", PartSuppGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "customer", CustomerGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "orders", OrderGenerator::new(SCALE, 1, 1).iter())?;
    copy(client, "lineitem", LineItemGenerator::new(SCALE, 1, 1).iter())?;
    client.batch_execute(&format!(
        "{INDEXES}; CREATE SEQUENCE order_keys START 1000000; SELECT setseed(0.5)"
    ))?;
    Ok(client.batch_execute("VACUUM ANALYZE")?)
}

/// Inserts copies of 0.1% of the orders with their items, deletes as many others, and updates a customer and a part.
const CHANGE: &str = "BEGIN;
    CREATE TEMP TABLE picked ON COMMIT DROP AS
        SELECT old, nextval('order_keys') AS new FROM (SELECT o_orderkey AS old FROM orders ORDER BY random() LIMIT 300) AS some_orders;
    ANALYZE picked;
    INSERT INTO orders SELECT new, o_custkey, o_orderstatus, o_totalprice, o_orderdate, o_orderpriority, o_clerk, o_shippriority, o_comment
        FROM orders JOIN picked ON o_orderkey = old AND new % 2 = 0;
    INSERT INTO lineitem SELECT new, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice + 1, l_discount, l_tax, l_returnflag,
        l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode, l_comment
        FROM lineitem JOIN picked ON l_orderkey = old AND new % 2 = 0;
    DELETE FROM lineitem USING picked WHERE l_orderkey = old AND new % 2 = 1;
    DELETE FROM orders USING picked WHERE o_orderkey = old AND new % 2 = 1;
    UPDATE customer SET c_acctbal = c_acctbal + 100, c_nationkey = (c_nationkey + 1) % 25, c_mktsegment = 'BUILDING'
        WHERE c_custkey = (SELECT ceil(random() * 15000)::integer);
    UPDATE part SET p_size = p_size % 50 + 1, p_type = 'PROMO ANODIZED BRASS', p_name = 'forest green'
        WHERE p_partkey = (SELECT ceil(random() * 20000)::integer);
    COMMIT";

fn require_exact(client: &mut Client, query: &str) -> Result<()> {
    let differences = format!(
        "WITH actual AS MATERIALIZED (SELECT row::text FROM summary AS row), expected AS MATERIALIZED (SELECT row::text FROM ({query}) AS row)
         (TABLE actual EXCEPT ALL TABLE expected) UNION ALL (TABLE expected EXCEPT ALL TABLE actual)"
    );
    ensure!(client.query(&differences, &[])?.is_empty(), "the rollup differs from {query}");
    Ok(())
}

/// Returns the medians of the query, a read before the refresh, the refresh, and the refresh with a read after it.
fn measure(client: &mut Client, query: &str) -> Result<Vec<f64>> {
    let mut refresh = Default::default();
    let times = alternate(4, ROUNDS, |side| match side {
        0 => {
            client.batch_execute(CHANGE)?;
            time_query(client, query)
        }
        1 => time_query(client, "TABLE summary"),
        2 => {
            refresh = time_query(client, &System::Strata.refresh("summary"))?;
            Ok(refresh)
        }
        _ => Ok(refresh + time_query(client, "TABLE summary")?),
    })?;
    require_exact(client, query)?;
    client.batch_execute(CHANGE)?;
    require_exact(client, query)?;
    Ok(times.iter().map(|it| median(it)).collect())
}

pub fn run(server: &Server, numbers: &[&str]) -> Result<()> {
    let (mut client, mut peer) =
        (strata_database(server, "tpch")?, database_with(server, "tpch_ivm", &["pg_ivm"])?);
    load(&mut client)?;
    peer.iter_mut().try_for_each(|peer| peer.batch_execute(TABLES))?;
    println!(
        "\nTPC-H at scale {SCALE}. Each change is followed by the query, a read, a refresh and a read. Medians of {ROUNDS}, in ms."
    );
    print_header(&[
        "query",
        "inner rollups",
        "the query",
        "read before the refresh",
        "refresh",
        "refresh and read",
        "times faster",
        "pg_ivm takes it",
    ]);
    let mut ratios = Vec::new();
    for number in (1..=PARAMETERS.len())
        .filter(|it| numbers.is_empty() || numbers.contains(&&*it.to_string()))
    {
        let (setup, query) = query(number)?;
        client.batch_execute(&setup)?;
        if let Err(error) = client.batch_execute(&System::Strata.create("summary", &query)) {
            print_row(&[
                number.to_string(),
                error.as_db_error().context("lost the server")?.message().into(),
            ]);
            continue;
        }
        client.batch_execute("VACUUM ANALYZE")?;
        let inner: i64 = client.query_one("SELECT count(*) FROM strata.inner_rollups", &[])?.get(0);
        let times = measure(&mut client, &query)?;
        client.batch_execute("DROP VIEW summary")?;
        ratios.push(times[0] / times[3]);
        // It refuses any ORDER BY, which is no part of a table.
        let unordered = query.rsplit_once("order by").map_or(&*query, |(before, _)| before);
        let create =
            format!("{setup}; SELECT pgivm.create_immv('summary_{number}', $${unordered}$$)");
        let is_taken = peer
            .as_mut()
            .map(|peer| if peer.batch_execute(&create).is_ok() { "yes" } else { "no" });
        let figures = times.iter().chain(ratios.last()).map(|&it| figure(it));
        print_row(&Vec::from_iter(
            [number.to_string(), inner.to_string()]
                .into_iter()
                .chain(figures)
                .chain([is_taken.unwrap_or("").into()]),
        ));
    }
    ensure!(!ratios.is_empty(), "no query was measured");
    ratios.sort_by(f64::total_cmp);
    let middle = (ratios[(ratios.len() - 1) / 2] + median(&ratios)) / 2.0;
    println!(
        "\n{} are rollups and exact; the target is {}.",
        ratios.len(),
        verdict("16".into(), ratios.len() >= 16)
    );
    println!(
        "The median is {} times faster; the target is {}.",
        figure(middle),
        verdict("5".into(), middle >= 5.0)
    );
    Ok(())
}
