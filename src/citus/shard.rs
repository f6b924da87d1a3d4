//! A node's own rollups, one on each of its shards.

use crate::analyze::{bucket, forms, marker};
use crate::catalog::{self, Entry, Part, SCHEMA};
use crate::code::as_owner_of;
use crate::ddl::create::{self, Request};
use crate::ddl::level;
use crate::ddl::options::Options;
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::edit::{Output, as_portable_text};
use crate::pg::executor::Rows;
use crate::pg::lock::{Lock, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::transaction::Control;
use crate::pg::utility::NewView;
use crate::pg::{Oid, relation, role, sharding, snapshot, wakeup};
use crate::refresh::Window;
use crate::refresh::command::run_levels;
use crate::rollup::Rollup;
use crate::storage::views;
use crate::upgrade;

sql_function!(strata_compute_shard, compute_shard);
sql_function!(strata_refresh_shards, refresh_shards);
sql_function!(strata_shard_rollups, shard_rollups);

/// What a node knows about a distributed rollup. It all comes from the states view, which Citus copies there.
#[derive(Clone, Copy)]
pub struct Blueprint {
    pub states: Oid,
    pub owner: Oid,
    pub storage: Oid,
    /// For a level, its parent's storage.
    parent: Option<Oid>,
}

/// Returns the ID and the local relation of the shard of `table` that is colocated with the given shard.
pub fn sibling(table: Oid, shard: i64) -> (i64, Oid) {
    const SIBLING: &str = "SELECT other.shardid, path[cardinality(path)]
        FROM pg_dist_shard AS own JOIN pg_dist_partition AS own_table USING (logicalrelid),
             pg_dist_shard AS other JOIN pg_dist_partition AS other_table USING (logicalrelid), parse_ident(shard_name($1, other.shardid)) AS path
        WHERE own.shardid = $2 AND other.logicalrelid = $1
          AND (other_table.repmodel = 't' OR (other_table.colocationid, other.shardminvalue) = (own_table.colocationid, own.shardminvalue))";
    let found =
        sql(SIBLING).bind(table).bind(shard).first(|row| (row.get(0), row.get::<String>(1)));
    let here = found
        .and_then(|(number, name)| Some((number, relation::find(relation::schema(table), &name)?)));
    here.unwrap_or_else(|| {
        let construct = format!(
            "\"{}\" is no longer colocated with the rollup or aggregating table that uses it",
            relation::name(table)
        );
        Error::unsupported(
            construct,
            "Colocate them again with update_distributed_table_colocation.",
        )
        .raise()
    })
}

fn number_in(name: &str) -> Option<i64> {
    name.rsplit('_').next()?.parse().ok()
}

/// Returns the shard ID of a relation, which must be a shard of `table`.
pub fn number_of(shard: Oid, table: Oid) -> i64 {
    number_in(&relation::name(shard))
        .filter(|&number| sibling(table, number).1 == shard)
        .unwrap_or_else(|| Error::NotByHand("on_shard").raise())
}

pub fn rollup_of(shard: i64) -> Option<Entry> {
    Entry::of_view(catalog::find(&format!("shard_{shard}"))?)
}

pub fn drop_rollup_of(shard_name: &str) {
    if let Some(entry) =
        number_in(shard_name).filter(|_| shard_name.matches('_').count() == 3).and_then(rollup_of)
    {
        let settings =
            [("client_min_messages", "warning"), ("citus.enable_ddl_propagation", "off")];
        role::with_settings(&settings, || {
            sql(&format!("DROP VIEW {} CASCADE", relation::qualified_name(entry.view))).run()
        });
    }
}

impl Blueprint {
    /// Reads a states view. Anyone can create such a view, so it counts only if its owner also owns the storage.
    pub fn of(states: Oid) -> Option<Self> {
        let (marked, owner) = (marker::split(Query::of_view(states)?).0, relation::owner(states)?);
        let is_own = marked.iter().all(|&storage| {
            relation::owner(storage) == Some(owner) && sharding::spread_of(storage).is_some()
        });
        is_own.then_some(Self {
            states,
            owner,
            storage: *marked.first()?,
            parent: marked.get(1).copied(),
        })
    }

    pub fn required(states: Oid) -> Self {
        Self::of(states).unwrap_or_else(|| Error::NotARollup(states).raise())
    }

    /// Returns all blueprints, each parent before its levels.
    fn all() -> Vec<Self> {
        const STATES: &str = "SELECT oid FROM pg_class WHERE relname ~ '^strata_states_[0-9]+$' AND relkind = 'v' ORDER BY length(relname), relname";
        sql(STATES).column().into_iter().filter_map(Self::of).collect()
    }

    /// Returns the IDs of the storage's shards that are on this node.
    fn shards(self) -> Vec<i64> {
        const SHARDS: &str = "SELECT shardid FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_local_group USING (groupid)
            WHERE logicalrelid = $1 ORDER BY 1";
        sql(SHARDS).bind(self.storage).column()
    }

    pub fn source(self) -> Oid {
        let query = Query::of_view(self.states).unwrap_or_else(|| Error::RollupDropped.raise());
        let index = bucket::find(&query.targets()).source_in(query);
        query
            .from()
            .into_iter()
            .find(|item| item.index == index)
            .and_then(|item| item.relation)
            .expect("the time column has a table")
    }

    /// Returns the rollup's query, rewritten to read the shards colocated with `shard`. Call it as the owner.
    pub fn query_on(self, shard: i64) -> Query {
        let stored = Query::of_view(self.states).unwrap_or_else(|| Error::RollupDropped.raise());
        as_portable_text(|| {
            Query::on_other_tables(&forms::marked(stored, &[]).text(), |table| {
                sibling(table, shard).1
            })
        })
    }

    pub fn provide(self, shard: i64) -> Entry {
        Lock::private(8, shard as u32).acquire(Mode::AccessExclusive);
        rollup_of(shard).unwrap_or_else(|| {
            let view = role::run_as(self.owner, || self.create(shard));
            Entry::of_view(view).expect("it was just created")
        })
    }

    fn create(self, shard: i64) -> Oid {
        let (query, name) = (self.query_on(shard), format!("shard_{shard}"));
        let (schema, names) = (
            relation::find_schema(SCHEMA).expect("the extension is installed"),
            views::column_names(self.states),
        );
        let Some(parent) = self.parent.and_then(|parent| rollup_of(sibling(parent, shard).0))
        else {
            // A shard's rollup keeps no history, since that would not move with the shard.
            let options = Options::parse(
                ["keep_history", "with_data"].map(|option| (option.into(), Some("false".into()))),
            );
            let target = NewView { schema: None, name };
            let request = Request {
                target,
                column_names: names,
                query,
                options,
                if_not_exists: false,
                may_commit: false,
            };
            return create::build(schema, &request, create::define(schema, &request));
        };
        let (finer, targets) = (Rollup::get(parent.id), query.targets());
        let time = bucket::find(&finer.query(Part::Query).targets()).time;
        let coarser = targets[bucket::find(&targets).output].expr.with_columns(|_| time.copy());
        let is_kept = |&output: &usize| names.contains(&finer.definition.names[output]);
        let keys: Vec<usize> =
            finer.definition.keys.iter().map(|key| key.output).filter(is_kept).collect();
        level::build(
            &finer,
            parent.view,
            (schema, &name),
            level::define(&finer, parent.view, coarser, &keys),
        )
    }
}

/// Returns the shards on this node that have no rollup yet, for the worker to create one.
pub fn newcomers() -> Vec<(Blueprint, i64)> {
    let all = sharding::is_installed().then(Blueprint::all).unwrap_or_default();
    let shards = all
        .into_iter()
        .flat_map(|blueprint| blueprint.shards().into_iter().map(move |shard| (blueprint, shard)));
    shards.filter(|&(_, shard)| rollup_of(shard).is_none()).collect()
}

/// Computes the rows of a shard that has no rollup yet. The arguments are the states view and the storage's shard.
fn compute_shard(call: &Call) -> Opaque {
    /// A count of pending rows that is high enough to start the worker at once.
    const URGENT: u64 = 1 << 20;
    let (blueprint, shard) =
        (Blueprint::required(call.required(0, "the states")), call.required(1, "the shard"));
    if !relation::may_select(shard) {
        Error::MissingPrivilege {
            privilege: "SELECT",
            object: format!("table {}", relation::name(shard)),
        }
        .raise();
    }
    wakeup::report_pending_rows(URGENT);
    let (number, rows) = (number_of(shard, blueprint.storage), Rows::like(blueprint.states));
    snapshot::with_active(|snapshot| {
        as_owner_of(blueprint.states, || {
            let query = blueprint.query_on(number);
            let (targets, outputs) = (query.targets(), forms::outputs(query));
            // A total has a row even for no input, as a shard's own rollup does.
            if bucket::find(&targets).column.is_none()
                && targets.iter().filter(|it| it.is_key).count() == 1
            {
                query.aggregate(
                    &Vec::from_iter(outputs.into_iter().map(|it| Output { is_key: false, ..it })),
                    None,
                );
            }
            rows.append(query.expanded(), None, snapshot)
        })
    });
    call.return_buffer(rows)
}

/// Refreshes this node's shards. The arguments are the states view, the window's ends in ticks, and `force`.
fn refresh_shards(call: &Call) {
    let wanted = Blueprint::required(call.required(0, "the states"));
    let [start, end] = [1, 2].map(|index| call.optional::<i64>(index).map(Into::into));
    let force: bool = call.required(3, "force");
    Control::take(|control| {
        let (all, mut line) = (Blueprint::all(), vec![wanted]);
        while let Some(parent) = all.iter().find(|other| Some(other.storage) == line[0].parent) {
            line.insert(0, *parent);
        }
        for shard in wanted.shards() {
            let entries: Vec<Entry> =
                line.iter().map(|level| level.provide(sibling(level.storage, shard).0)).collect();
            control.commit();
            let levels = Window { start, end }.bottom_up(&Rollup::get(entries[line.len() - 1].id));
            let forced = Vec::from_iter(levels.last().filter(|_| force).map(|&(id, _)| id));
            run_levels(&levels, &forced, Some(control), upgrade::convert_one)
                .unwrap_or_else(|failure| failure.raise());
        }
    });
}

fn shard_rollups(call: &Call) -> Opaque {
    let row = |shard: i64| {
        vec![Some(shard.to_string()), rollup_of(shard).map(|entry| entry.view.to_u32().to_string())]
    };
    call.return_rows(
        Blueprint::required(call.required(0, "the states")).shards().into_iter().map(row),
    )
}
