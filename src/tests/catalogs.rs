//! The wrappers that ask the catalogs about relations, types and functions.

use super::session::session;
use crate::pg::routine::{self, Comparison};
use crate::pg::{relation, types, wire};

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn relations_and_columns_are_found_by_odd_names() {
        let db = session();
        db.run(r#"CREATE TABLE "Odd ""t" (gone integer, "é x" text NOT NULL, n bigint); ALTER TABLE "Odd ""t" DROP gone"#);
        let table = db.oid("regclass", r#""Odd ""t""#);
        assert_eq!(relation::find(relation::schema(table), "Odd \"t"), Some(table));
        assert_eq!(db.oid("regclass", &relation::qualified_name(table).to_string()), table);
        assert_eq!(
            ["é x", "gone"].map(|name| relation::column_number(table, name)),
            [Some(2), None]
        );
        assert_eq!(
            (relation::column_count(table), relation::required_columns(table)),
            (3, vec![true, false])
        );
        db.run(r#"DROP TABLE "Odd ""t""#);
        assert!(relation::kind(table).is_none() && relation::owner(table).is_none());
    }

    #[pg_test]
    fn only_a_whole_index_that_starts_with_a_column_is_on_it() {
        let db = session();
        db.run("CREATE TABLE t (a integer, b integer, c integer, d integer); CREATE INDEX ON t (a, b); CREATE INDEX ON t (c) WHERE c > 0; CREATE INDEX ON t ((d + 1))");
        let table = db.oid("regclass", "t");
        assert_eq!(
            [1, 2, 3, 4].map(|column| relation::has_index_on(table, column)),
            [true, false, false, false]
        );
    }

    #[pg_test]
    fn a_partition_knows_its_ancestors_until_it_is_detached() {
        let db = session();
        db.run(
            "CREATE TABLE root (n integer) PARTITION BY RANGE (n); CREATE TABLE branch PARTITION OF root DEFAULT PARTITION BY RANGE (n);
             CREATE TABLE leaf PARTITION OF branch FOR VALUES FROM (MINVALUE) TO (10)",
        );
        let [root, branch, leaf] = ["root", "branch", "leaf"].map(|name| db.oid("regclass", name));
        assert_eq!(relation::ancestors(leaf), [branch, root]);
        assert!(relation::is_in_tree(leaf, root) && !relation::is_in_tree(root, leaf));
        let (start, end) = relation::own_bounds(leaf).unwrap();
        assert_eq!(
            [start, end].map(|bound| bound.map(|value| value.get::<i32>())),
            [None, Some(10)]
        );
        assert!(relation::own_bounds(branch).is_none());
        db.run("ALTER TABLE root DETACH PARTITION branch");
        assert!(!relation::is_in_tree(leaf, root));
    }

    #[pg_test]
    fn the_right_to_select_goes_by_table_or_by_column() {
        let db = session();
        let reader = db.value("SELECT current_schema()");
        db.run(&format!("CREATE TABLE t (a integer, b integer); CREATE TABLE open (a integer); CREATE ROLE {reader}; GRANT SELECT (a) ON t TO {reader}; GRANT SELECT ON open TO {reader}"));
        let [table, open] = ["t", "open"].map(|name| db.oid("regclass", name));
        db.run(&format!("SET ROLE {reader}"));
        assert!(relation::may_select_all(open, [1]) && relation::may_select_all(table, [1]));
        assert!(!relation::may_select_all(table, [1, 2]) && !relation::may_select(table));
        assert!(!relation::may_use_schema_of(table));
    }

    #[pg_test]
    fn a_type_s_spelling_sets_no_length_and_needs_no_path() {
        let db = session();
        db.run("CREATE DOMAIN \"Own\" AS text");
        let [character, own] =
            ["character", "\"Own\""].map(|name| types::spelling(db.oid("regtype", name)));
        db.expect(&format!("SET search_path = ''; SELECT 'abc'::{character}, 'x'::{own}"), "abc|x");
    }

    #[pg_test]
    fn types_are_seen_through_domains() {
        let db = session();
        db.run("CREATE DOMAIN list AS integer[]; CREATE TYPE pair AS (a integer, b text); CREATE DOMAIN own_pair AS pair");
        let [integer, text, list, own_pair] =
            ["integer", "text", "list", "own_pair"].map(|name| db.oid("regtype", name));
        assert_eq!([list, integer].map(types::element_type), [Some(integer), None]);
        assert_eq!([own_pair, list].map(types::field_types), [Some(vec![integer, text]), None]);
        let groupable = ["list", "json", "money", "xid"]
            .map(|name| types::is_groupable(db.oid("regtype", name)));
        assert_eq!(groupable, [true, false, false, false]);
    }

    #[pg_test]
    fn a_type_is_portable_and_inert_only_if_its_parts_are() {
        let db = session();
        db.run("CREATE DOMAIN small AS integer; CREATE TYPE guarded AS (n small[]); CREATE TYPE linked AS (n integer, t regclass)");
        for (name, expected) in [
            ("tstzrange[]", (true, true)),
            ("guarded", (true, false)),
            ("linked[]", (false, false)),
            ("record", (false, false)),
        ] {
            let type_oid = db.oid("regtype", name);
            assert_eq!((wire::is_portable(type_oid), wire::is_inert(type_oid)), expected, "{name}");
        }
    }

    #[pg_test]
    fn a_function_is_ours_by_membership_and_not_by_name() {
        let db = session();
        db.run("CREATE FUNCTION time_bucket(integer, integer, text) RETURNS integer RETURN 0");
        let functions =
            ["time_bucket(interval, timestamptz)", "time_bucket(integer, integer, text)", "now()"];
        assert_eq!(
            functions.map(|name| routine::is_ours(db.oid("regprocedure", name))),
            [true, false, false]
        );
    }

    #[pg_test]
    fn an_operator_compares_only_if_a_b_tree_says_so() {
        let db = session();
        db.run("CREATE FUNCTION always(integer, text) RETURNS boolean RETURN true; CREATE OPERATOR < (LEFTARG = integer, RIGHTARG = text, FUNCTION = always)");
        for (operator, expected) in [
            ("<(integer, bigint)", Some(Comparison::Less)),
            (">=(date, timestamptz)", Some(Comparison::AtLeast)),
            ("<>(text, text)", Some(Comparison::Different)),
            ("~~(text, text)", None),
            ("<(integer, text)", None),
        ] {
            assert!(Comparison::of(db.oid("regoperator", operator)) == expected, "{operator}");
        }
    }
}
