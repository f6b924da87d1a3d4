//! Makes a query of pg_stat_statements, which has `$n` in place of each constant, into SQL that parses again.
//!
//! Most constants become NULL, which takes its type from its place. Those that must have a value get a guess.

/// What to put for the constants of one query.
#[derive(Clone, Copy)]
pub struct Guess {
    /// The unit of `date_trunc`, and so the width of any other bucket.
    pub unit: &'static str,
    /// Whether a result of CASE, or the argument of an aggregate, is a number. It would be text otherwise.
    pub has_numbers: bool,
}

pub fn with_constants(query: &str, guess: Guess) -> String {
    let tokens = tokens(query);
    let mut text = String::new();
    for (at, &token) in tokens.iter().enumerate() {
        if token.starts_with('$') && token.len() > 1 {
            let word = |token: &&str| Some(token.to_ascii_lowercase()).filter(|it| it != " ");
            let before: Vec<String> = tokens[..at].iter().rev().filter_map(word).take(16).collect();
            let after: Vec<String> = tokens[at + 1..].iter().filter_map(word).take(12).collect();
            text += &constant(&before, &after, guess);
        } else {
            text += token;
        }
    }
    text
}

/// `before` starts with the nearest token.
fn constant(before: &[String], after: &[String], Guess { unit, has_numbers }: Guess) -> String {
    let before: Vec<&str> = before.iter().map(String::as_str).collect();
    let seconds = match unit {
        "minute" => 60,
        "hour" => 3_600,
        _ => 86_400,
    };
    let is_epoch = |words: &[&str]| words.iter().any(|&it| it == "extract" || it == "date_part");
    match before[..] {
        ["(", "date_trunc", ..] => format!("'{unit}'"),
        ["(", "time_bucket" | "date_bin", ..] => format!("'1 {unit}'"),
        ["(", "extract" | "date_part", "(", "floor", ..] => "'epoch'".into(),
        ["(", "extract" | "date_part", ..] => format!("'{unit}'"),
        ["/", ")", ..] | ["*", ")", ..] if is_epoch(&before) => seconds.to_string(),
        ["zone", "time", "at", ..] => "'UTC'".into(),
        ["interval", ..] => "'0'".into(),
        ["date" | "timestamp" | "timestamptz", ..] | ["zone", "time", "with" | "without", ..] => {
            "'2000-01-01'".into()
        }
        [",", ..] if function_of(&before) == Some("to_char") => match unit {
            "minute" => "'MI'".into(),
            "hour" => "'HH24'".into(),
            _ => "'DD'".into(),
        },
        [",", ..] if function_of(&before) == Some("quantile") => "0.5".into(),
        [",", ..] if matches!(function_of(&before), Some("date_trunc" | "time_bucket")) => {
            "'UTC'".into()
        }
        [",", ..] if function_of(&before) == Some("date_bin") => "'2000-01-01'".into(),
        [",", ..] if function_of(&before) == Some("coalesce") => "'1'".into(),
        ["(", "count", ..] => "1".into(),
        ["then" | "else", ..] | ["(", "sum" | "avg", ..]
            if has_numbers && after[..].first().is_none_or(|it| it != ":") =>
        {
            "NULL::numeric".into()
        }
        _ => "NULL".into(),
    }
}

/// The function among whose arguments the place is.
fn function_of<'a>(before: &[&'a str]) -> Option<&'a str> {
    let mut depth = 0;
    let opening = before.iter().position(|&token| {
        depth += i32::from(token == ")") - i32::from(token == "(");
        depth < 0
    })?;
    before.get(opening + 1).copied()
}

/// Splits SQL into words, parameters, quoted text and single signs. A space stands for white space and for comments.
fn tokens(mut rest: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| {
            rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len())
        };
        let is_word = |it: char| it.is_alphanumeric() || it == '_' || it == '$';
        let (length, is_space) = match first {
            _ if rest.starts_with("--") => (through("\n", 2), true),
            _ if rest.starts_with("/*") => (through("*/", 2), true),
            '\'' | '"' => (through(&rest[..1], 1), false),
            _ if is_word(first) => (rest.find(|it| !is_word(it)).unwrap_or(rest.len()), false),
            _ => (first.len_utf8(), first.is_whitespace()),
        };
        tokens.push(if is_space { " " } else { &rest[..length] });
        rest = &rest[length..];
    }
    tokens
}

#[test]
fn each_constant_gets_what_its_place_needs() {
    let guess = Guess { unit: "hour", has_numbers: true };
    for (query, expected) in [
        (
            "-- it's $9\nSELECT DATE_TRUNC($1, \"a$2\" AT TIME ZONE $2), count($3) WHERE t > now() - INTERVAL $4 AND k = $5",
            " SELECT DATE_TRUNC('hour', \"a$2\" AT TIME ZONE 'UTC'), count(1) WHERE t > now() - INTERVAL '0' AND k = NULL",
        ),
        ("floor(extract($1 from t)/$2)*$3", "floor(extract('epoch' from t)/3600)*3600"),
        ("to_char(f(t, $1), $2)", "to_char(f(t, NULL), 'HH24')"),
        ("CASE WHEN k = $1 THEN $2 END", "CASE WHEN k = NULL THEN NULL::numeric END"),
    ] {
        assert_eq!(with_constants(query, guess), expected);
    }
}
