//! What a rollup's query is taken to mean.

use super::session::{Session, events};
use crate::analyze::Definition;
use crate::rollup::Rollup;
use std::rc::Rc;

fn definition_of(db: &Session, name: &str) -> Rc<Definition> {
    Rollup::of_view(db.oid("regclass", name)).unwrap().definition
}

fn analyze(db: &Session, name: &str, query: &str) -> Rc<Definition> {
    db.run(&format!(
        "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {query} WITH NO DATA"
    ));
    definition_of(db, name)
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn the_bucket_and_the_keys_are_found_in_any_position() {
        let db = events();
        let definition = analyze(
            &db,
            "r",
            "SELECT k, v % 2 AS parity, count(*), date_trunc('day', ts, 'Europe/Berlin') FROM events GROUP BY 4, 2, 1",
        );
        assert_eq!(
            (definition.source(), definition.time_column.unwrap()),
            (db.oid("regclass", "events"), 2)
        );
        assert_eq!(definition.width.spelling(), "1 day");
        let keys: Vec<_> = definition.keys.iter().map(|key| key.source_column).collect();
        assert_eq!(keys, [Some(3), None]);
    }

    #[pg_test]
    fn the_source_is_the_table_of_the_time_column() {
        let db = events();
        db.run("CREATE TABLE names (unused integer, k text, name text)");
        let definition = analyze(
            &db,
            "r",
            "SELECT name, time_bucket('1 day', ts), count(*) FROM names JOIN events USING (k) WHERE v > 0 GROUP BY 1, 2",
        );
        let tables: Vec<_> = definition
            .tables
            .iter()
            .map(|table| {
                let mut used: Vec<i16> =
                    table.used_columns.iter().map(|&(column, _)| column).collect();
                used.sort();
                (table.oid, table.is_source, used)
            })
            .collect();
        assert_eq!(
            tables,
            [
                (db.oid("regclass", "names"), false, vec![2, 3]),
                (db.oid("regclass", "events"), true, vec![2, 3, 4])
            ]
        );
        assert_eq!(Some(definition.source_table().used_columns[0].0), definition.time_column);
    }

    #[pg_test]
    fn one_aggregate_with_no_state_stops_all_merging() {
        let db = events();
        for (name, aggregates, is_mergeable) in [
            ("plain", "sum(v) / count(*), avg(v) FILTER (WHERE k = 'a'), uniq(k)", true),
            ("distinct_values", "sum(v), count(DISTINCT v)", false),
            ("ordered", "sum(v), string_agg(k, '' ORDER BY id)", false),
        ] {
            let definition = analyze(
                &db,
                name,
                &format!("SELECT time_bucket('1 day', ts), {aggregates} FROM events GROUP BY 1"),
            );
            assert_eq!(
                [definition.merging.is_some(), definition.buffers_late_rows()],
                [is_mergeable, true],
                "{aggregates}"
            );
        }
    }

    #[pg_test]
    fn a_level_knows_what_it_is_made_from() {
        let db = events();
        let base = analyze(
            &db,
            "hourly",
            "SELECT time_bucket('1 hour', ts), k, count(*) FROM events GROUP BY 1, 2",
        );
        db.run("SELECT strata.add_level('daily', 'hourly', '1 day'); SELECT strata.add_level('weekly', 'daily', '7 days', '{}')");
        let levels = [base, definition_of(&db, "daily"), definition_of(&db, "weekly")];
        let found = levels
            .map(|level| (level.ancestors.len(), level.keys.len(), level.buffers_late_rows()));
        assert_eq!(found, [(0, 1, true), (1, 1, false), (2, 0, false)]);
    }
}
