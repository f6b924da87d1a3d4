//! Renames, owners and policies that would leave a rollup stuck, or the others hidden.

use crate::fixtures::*;

#[test]
fn an_owner_with_no_rights_hides_no_other_rollup() {
    let mut db = hourly();
    db.rollup("fine", HOURLY);
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    let owner = db.new_role();
    db.run(&format!(
        "UPDATE events SET v = 0 WHERE id = 1; ALTER MATERIALIZED VIEW hourly OWNER TO {owner}"
    ));
    assert!(db.notices().contains(&format!("Grant {owner} SELECT")));
    db.expect(
        "SELECT rollup, last_error, rollups::text <> '' FROM strata.rollups ORDER BY rollup",
        "hourly|its owner may not read all the rows of its tables|t\nfine||t\ndaily|its owner may not read all the rows of its tables|t",
    );
    db.change(&format!("GRANT SELECT ON events TO {owner}"));
    db.expect("SELECT count(last_error) FROM strata.rollups", "0");
}

#[test]
fn a_retention_policy_and_a_second_time_column_exclude_each_other() {
    const RETAIN: &str = "SELECT add_retention_policy('events', interval '30 days')";
    const PAID: &str = "SELECT strata.create_rollup('paid', $$SELECT time_bucket('1 day', paid_at), count(*) FROM events GROUP BY 1$$)";
    let mut db = hourly();
    db.run("ALTER TABLE events ADD paid_at timestamptz");
    for (first, second) in [(RETAIN, PAID), (PAID, RETAIN)] {
        db.expect_error(&format!("{first}; {second}"), "0A000", "different time columns");
        db.run(&format!("BEGIN; {first}; ROLLBACK"));
    }
}

#[test]
fn levels_and_state_views_follow_a_renamed_column() {
    let mut db = ladder();
    db.run("SELECT strata.add_state_view('states', 'weekly'); ALTER MATERIALIZED VIEW weekly RENAME top TO peak");
    db.change("ALTER MATERIALIZED VIEW hourly RENAME total TO quantity; ALTER MATERIALIZED VIEW hourly RENAME top TO most");
    db.change(
        "ALTER MATERIALIZED VIEW hourly RENAME k TO kind; UPDATE events SET v = 0 WHERE id < 9",
    );
    for (view, top) in [("daily", "most"), ("weekly", "peak"), ("states", "peak")] {
        db.run(&format!("SELECT kind, quantity, {top} FROM {view}"));
    }
    db.run("SELECT strata.drop_column('hourly', 'quantity')");
    db.expect_error("SELECT quantity FROM weekly", "42703", "quantity");
}

#[test]
fn drop_owned_takes_a_rollup_on_anothers_table() {
    let mut db = hourly();
    let analyst = db.new_role();
    db.run(&format!("GRANT SELECT, TRIGGER ON events TO {analyst}; GRANT CREATE ON SCHEMA public TO {analyst}; SET ROLE {analyst}"));
    db.run(&format!("SELECT strata.create_rollup('own', $${HOURLY}$$); SELECT strata.add_level('daily', 'own', '1 day'); RESET ROLE"));
    db.run(&format!("DROP OWNED BY {analyst}; DROP ROLE {analyst}"));
    db.expect("SELECT rollup FROM strata.rollups", "hourly");
    db.expect("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events'::regclass", "4");
    db.change("DELETE FROM events WHERE k = 'a'");
}
