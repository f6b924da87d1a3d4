//! A script that sets every sequence in the database sets ours too.

use crate::fixtures::*;

fn for_all(command: &str) -> String {
    format!(
        "DO $$ DECLARE name regclass; BEGIN
             FOR name IN SELECT oid FROM pg_class WHERE relkind = 'S' AND relnamespace = 'strata_internal'::regnamespace
             LOOP EXECUTE format($c${command}$c$, name); END LOOP; END $$"
    )
}

#[test]
fn a_fence_that_is_reset_loses_no_change() {
    let mut db = hourly();
    for (round, command) in [
        "SELECT setval(%L, 1, false)",
        "SELECT setval(%L, 1)",
        "ALTER SEQUENCE %s RESTART",
        "SELECT setval(%L, 2000000000)",
    ]
    .into_iter()
    .enumerate()
    {
        let delete = format!("DELETE FROM events WHERE id % 20 = {round}");
        db.run(&for_all(command));
        db.change(&format!("{delete}; {}", insert_at("2024-01-03", "late", 1)));
        db.change(&format!("UPDATE events SET v = v + 1 WHERE id < 50; {}", for_all(command)));
    }
}

#[test]
fn nor_does_one_that_is_reset_during_a_refresh() {
    let mut db = hourly();
    let mut refresher = db.another();
    db.run(&insert_at("2024-03-01", "new", 1));
    let fence = db.value("SELECT last_value FROM strata_internal.fence_1");
    refresher.run("BEGIN; REFRESH MATERIALIZED VIEW hourly");
    db.run(&format!("SELECT setval('strata_internal.fence_1', {fence})"));
    db.run("DELETE FROM events WHERE k = 'new'");
    refresher.run("COMMIT");
    db.change("");
}

#[test]
fn a_number_is_not_handed_out_twice() {
    let mut db = hourly();
    level(&mut db, "daily", "hourly", "'1 day'", &HOURLY.replace("1 hour", "1 day"));
    db.rollup("second", HOURLY);
    db.run(&for_all("SELECT setval(%L, 1, false)"));
    stack(&mut db, "weekly", "second", "time_bucket('7 days', ts)");
    db.change("DELETE FROM events WHERE k = 'a'");
    db.run("DROP MATERIALIZED VIEW second, weekly");
}
