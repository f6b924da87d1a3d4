//! Running commands on the nodes' shards, from the coordinator.

use crate::catalog::SCHEMA;
use crate::catalog::distributed::Distributed;
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::{Row, Value};
use crate::pg::expr::Expr;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, routine, sharding, text, transaction};
use crate::refresh::Window;
use crate::rollup::Rollup;
use pgrx::PgSqlErrorCode::ERRCODE_EXTERNAL_ROUTINE_EXCEPTION;
use pgrx::pg_sys::{INT8OID, OIDOID, REGCLASSARRAYOID, TEXTARRAYOID};
use strata_core::sql::list;
use strata_time::Tick;

sql_function!(strata_shard_status, status);
sql_function!(strata_for_shard_support, |call| name_shard(call).unwrap_or_else(Opaque::no_row));

/// Runs a command on each node that has a shard, in separate transactions. Returns each node's result or error.
fn ask(rollup: &Distributed, command: &str) -> Vec<(String, Result<String, String>)> {
    const ASK: &str = "SELECT node_name || ':' || node_port, success, result FROM (
            SELECT array_agg(nodename) AS names, array_agg(nodeport) AS ports, array_agg($2) AS commands FROM pg_dist_node
            WHERE noderole = 'primary' AND groupid IN (SELECT groupid FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) WHERE logicalrelid = $1)
        ) AS nodes, master_run_on_worker(names, ports, commands, true)";
    let states = relation::regclass(rollup.states.expect("it is a rollup")).to_string();
    let answer =
        |row: &Row| (row.get(0), if row.get(1) { Ok(row.get(2)) } else { Err(row.get(2)) });
    sql(ASK).bind(rollup.storage).bind(command.replace("STATES", &states)).rows(answer)
}

fn required((node, answer): (String, Result<String, String>)) -> String {
    answer.unwrap_or_else(|message| {
        let hint = "The rollup stays exact. That node's log has more.".into();
        Error::Explained {
            code: ERRCODE_EXTERNAL_ROUTINE_EXCEPTION,
            message: format!("node {node} says: {message}"),
            hint,
        }
        .raise()
    })
}

/// Refreshes every shard's rollup. The caller's transaction must hold no lock that the nodes could wait for.
pub fn refresh(rollup: &Distributed, window: Window, force: bool) {
    let [start, end] = [window.start, window.end]
        .map(|tick| tick.map_or("NULL".into(), |tick| format!("'{}'", tick as i64)));
    ask(rollup, &format!("CALL strata_internal.refresh_shards(STATES, {start}, {end}, {force})"))
        .into_iter()
        .map(required)
        .for_each(drop);
}

/// A user's refresh. If it cannot commit, it only gives a notice, as the nodes could wait for our locks.
pub fn refresh_if_free(rollup: &Distributed, window: Window, force: bool, may_commit: bool) {
    transaction::require_writable(c"REFRESH MATERIALIZED VIEW");
    if may_commit {
        return refresh(rollup, window, force);
    }
    let message = format!(
        "the distributed rollup \"{}\" is exact, and is left for its nodes to refresh",
        relation::name(rollup.view)
    );
    error::advice(
        message,
        "To wait for them, refresh it outside a transaction block or a function.",
    );
}

/// The rows of `strata.verify`, for each shard that has a rollup.
pub fn verify(rollup: &Distributed) -> Vec<Vec<Option<String>>> {
    const VERIFY: &str = "SELECT coalesce(jsonb_agg(found), '[]') FROM (SELECT * FROM strata_internal.shard_rollups(STATES) WHERE rollup IS NOT NULL OFFSET 0) AS shards, strata.verify(rollup) AS found";
    const ROWS: &str = "SELECT bucket, keys::text, problem, expected::text, actual::text FROM jsonb_to_recordset($1::jsonb) AS (bucket text, keys jsonb, problem text, expected jsonb, actual jsonb)";
    let rows = |json: String| {
        sql(ROWS).bind(json).rows(|row| (0..5).map(|column| row.optional(column)).collect())
    };
    ask(rollup, VERIFY).into_iter().map(required).flat_map(rows).collect()
}

/// Returns each node's name, and its shards' rows of `strata.rollups` as JSON.
fn status(call: &Call) -> Opaque {
    const STATUS: &str = "SELECT coalesce(jsonb_agg(coalesce(to_jsonb(rollups), '{}') || to_jsonb(shards)), '[]') FROM strata_internal.shard_rollups(STATES) AS shards LEFT JOIN strata_internal.local_rollups AS rollups USING (rollup)";
    let is_visible = |view: Oid| relation::may_select(view) || role::owns(view);
    let rollup =
        call.optional(0).filter(|&view| is_visible(view)).and_then(Distributed::rollup_of_view);
    let answers = rollup.as_ref().map(|rollup| ask(rollup, STATUS)).unwrap_or_default();
    let is_own = rollup.is_some_and(|rollup| role::has_rights_of(Rollup::get(rollup.id).owner));
    const HIDDEN: &str = "SELECT jsonb_agg(CASE WHEN $2 OR shard ->> 'last_error' IS NULL THEN shard ELSE shard || '{\"last_error\": \"the refresh failed\"}' END)::text
        FROM jsonb_array_elements(coalesce($1::jsonb, jsonb_build_array(jsonb_build_object('last_error', $3)))) AS shard";
    call.return_rows(answers.into_iter().map(|(node, answer)| {
        vec![
            Some(node),
            sql(HIDDEN).bind(answer.clone().ok()).bind(is_own).bind(answer.err()).value(),
        ]
    }))
}

/// A command for each shard of a table: an expiry if it has a `cut`, and otherwise a merge.
pub struct NodeCommand {
    pub relations: Vec<Oid>,
    pub cut: Option<Tick>,
    pub texts: Vec<String>,
}

impl NodeCommand {
    /// Sends the command as the WHERE clause of a DELETE that deletes nothing. Citus then runs it like any write: on
    /// the connection that has this transaction's changes, and with one commit for all nodes.
    pub fn run_on_shards_of(&self, table: Oid, role: Oid) {
        let relations =
            std::iter::once(table).chain(self.relations.iter().copied()).map(relation::regclass);
        let delete = format!(
            "DELETE FROM {} WHERE strata_internal.for_shard({}, ARRAY[{}]::regclass[], {}::bigint, ARRAY[{}]::text[])",
            relation::qualified_name(table),
            text::quote(&super::distribution_column(table)),
            list(relations),
            self.cut.map_or("NULL".into(), |cut| format!("'{}'", cut as i64)),
            list(self.texts.iter().map(|one| text::literal(one))),
        );
        sql(&delete).by(role).run();
    }
}

/// Planner support for `for_shard`. Replaces its column by the shard's OID, so it runs once even on an empty shard.
fn name_shard(call: &Call) -> Option<Opaque> {
    let request = call.simplification()?;
    let shard = request
        .table_of(*request.arguments().first()?)
        .filter(|&table| sharding::spread_of(table).is_none())?;
    let function =
        routine::find(SCHEMA, "run_errand", &[OIDOID, REGCLASSARRAYOID, INT8OID, TEXTARRAYOID]);
    let named = Expr::template("0::pg_catalog.oid", &[]).as_constant(Some(Value::of(shard)));
    let arguments = [&[named], &request.arguments()[1..]].concat();
    Some(request.replace_with(Expr::test(function, &arguments)))
}

sql_function!(strata_run_errand, |call: &Call| {
    let shard: Oid = call.required(0, "the shard");
    let relations: Vec<Oid> =
        call.required::<Vec<Option<Oid>>>(1, "the relations").into_iter().flatten().collect();
    let (&table, others) =
        relations.split_first().unwrap_or_else(|| Error::NotByHand("run_errand").raise());
    role::require_owner(table);
    let number = super::shard::number_of(shard, table);
    match call.optional::<i64>(2) {
        Some(cut) => super::expiry::on_shard(table, number, others, cut.into()),
        None => super::aggregating::merge_shard(
            shard,
            number,
            others,
            &call.required::<Vec<Option<String>>>(3, "the texts"),
        ),
    }
    false
});
