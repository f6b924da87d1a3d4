//! `uniq` and `quantile` states between a client and the server.

use std::io::{Read, Write};
use strata_server_tests::database;

#[test]
fn states_read_back_from_text_and_binary() {
    let mut db = database();
    db.run("CREATE TABLE states AS SELECT uniq_state(n) AS u, quantile_state(n) AS q FROM generate_series(1, 100000) AS n GROUP BY n <= 3; CREATE TABLE copies (LIKE states)");
    db.expect("SELECT split_part(u::text, ':', 1), split_part(q::text, ':', 1) FROM states WHERE uniq_value(u) = 3", "uniq(3)|quantile(count=3 median=2.0)");
    for format in ["text", "csv", "binary"] {
        let mut bytes = Vec::new();
        db.client
            .copy_out(&format!("COPY states TO STDOUT (FORMAT {format})"))
            .unwrap()
            .read_to_end(&mut bytes)
            .unwrap();
        db.run("TRUNCATE copies");
        let mut input =
            db.client.copy_in(&format!("COPY copies FROM STDIN (FORMAT {format})")).unwrap();
        input.write_all(&bytes).unwrap();
        input.finish().unwrap();
        assert_eq!(db.value("TABLE copies"), db.value("TABLE states"));
    }
}
