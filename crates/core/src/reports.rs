//! Rewording PostgreSQL's reports on dependencies, so that they name what the user made and not its parts.

use std::collections::{BTreeMap, BTreeSet};

/// What can stand before the description of an object.
const LEADS: [&str; 3] = ["drop cascades to ", "owner of ", "privileges for "];
const DEPENDS: &str = " depends on ";
const CASCADES: &str = LEADS[0];

/// How PostgreSQL starts to describe one of our parts. Indexes are left out, as users make them too.
/// A report in another language stays as it is.
const KINDS: [&str; 9] = [
    "view ",
    "table ",
    "foreign table ",
    "materialized view ",
    "sequence ",
    "rule ",
    "column ",
    "trigger ",
    "policy ",
];

/// A rollup, a feed, or whatever else has parts.
#[derive(Clone)]
pub struct Owner {
    pub kind: &'static str,
    pub name: String,
}

/// The number in the name of the part or the trigger that `description` is about.
fn number_in(description: &str) -> Option<i32> {
    KINDS.iter().find(|kind| description.starts_with(**kind))?;
    let trigger = description.strip_prefix("trigger ").filter(|name| name.starts_with("strata_"));
    let name = trigger.or_else(|| Some(description.split_once(" strata_internal.")?.1))?;
    name.split(['_', ' ']).nth(1)?.parse().ok()
}

/// A line's lead, and the one or two objects that it describes.
fn split(line: &str) -> (&str, impl Iterator<Item = &str>) {
    let lead = LEADS.into_iter().find(|lead| line.starts_with(lead)).unwrap_or("");
    (lead, line[lead.len()..].splitn(2, DEPENDS))
}

/// Returns a report's message and detail with each part replaced by its owner, or `None` if they name no part.
pub fn reworded(
    message: &str,
    detail: &str,
    owner_of: impl Fn(i32) -> Option<Owner>,
) -> Option<(String, String)> {
    let is_in_message = detail.is_empty() && message.starts_with(CASCADES);
    let text = if is_in_message { message } else { detail };
    let numbers: BTreeSet<i32> =
        text.lines().flat_map(|line| split(line).1).filter_map(number_in).collect();
    let owners: BTreeMap<i32, Owner> =
        numbers.into_iter().filter_map(|it| Some((it, owner_of(it)?))).collect();
    if owners.is_empty() {
        return None;
    }
    let describe = |object: &str| {
        let by_view = || {
            owners
                .values()
                .find(|it| it.kind != "feed" && object.strip_prefix("view ") == Some(&it.name))
        };
        let owner = number_in(object).and_then(|number| owners.get(&number)).or_else(by_view);
        owner.map_or_else(|| object.to_owned(), |owner| format!("{} {}", owner.kind, owner.name))
    };
    let mut lines = Vec::new();
    for (lead, objects) in text.lines().map(split) {
        let objects: Vec<String> = objects.map(describe).collect();
        let line = format!("{lead}{}", objects.join(DEPENDS));
        if objects.get(1) != objects.first() && !lines.contains(&line) {
            lines.push(line);
        }
    }
    if is_in_message {
        return Some((lines.concat(), String::new()));
    }
    let count = message
        .strip_prefix(CASCADES)
        .and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok());
    let message = match count.map(|count| count.saturating_sub(text.lines().count() - lines.len()))
    {
        Some(1) => format!("{CASCADES}1 other object"),
        Some(count) => format!("{CASCADES}{count} other objects"),
        None => message.to_owned(),
    };
    (!lines.is_empty()).then(|| (message, lines.join("\n")))
}
