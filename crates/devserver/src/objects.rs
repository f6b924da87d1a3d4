//! Comparing two installations of the extension.

use anyhow::{Result, ensure};
use postgres::Client;

/// Fails unless the extension has the same objects in both databases, with the same definitions, rights and comments.
pub fn compare_objects(actual: &mut Client, expected: &mut Client) -> Result<()> {
    let (actual, expected) = (facts(actual)?, facts(expected)?);
    ensure!(expected.len() > 100, "too few objects were found");
    let only_in = |one: &[String], other: &[String], sign: char| -> Vec<String> {
        one.iter()
            .filter(|fact| !other.contains(fact))
            .map(|fact| format!("{sign} {fact}"))
            .collect()
    };
    let mut differences =
        [only_in(&expected, &actual, '-'), only_in(&actual, &expected, '+')].concat();
    differences.sort_by(|one, other| one[1..].cmp(&other[1..]));
    ensure!(
        differences.is_empty(),
        "the extension lacks (-) or should not have (+):\n{}",
        differences.join("\n")
    );
    Ok(())
}

fn facts(client: &mut Client) -> Result<Vec<String>> {
    Ok(client.query(include_str!("objects.sql"), &[])?.iter().map(|row| row.get(0)).collect())
}
