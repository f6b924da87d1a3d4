//! The formats are frozen: each line of golden_states.tsv is an aggregate, and the bytes it must give.

use super::session::session;

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn states_have_their_golden_bytes() {
        let db = session();
        // A state has the names of its types, with their schema.
        db.run("CREATE TYPE public.mood AS ENUM ('calm'); CREATE TYPE public.pair AS (n integer, s text)");
        for line in include_str!("golden_states.tsv").lines() {
            let (aggregate, bytes) = line.split_once('\t').unwrap();
            let family = aggregate.split_once("_state").unwrap().0;
            db.expect(&format!("SELECT encode(strata_internal.{family}_send({aggregate}), 'hex') FROM generate_series(1, 600) AS n"), bytes);
        }
    }
}
