//! Builds SQL text. Identifiers, literals and conditions have their own types, so that a user's
//! text cannot be passed where SQL is expected.

use std::fmt::{self, Display};

macro_rules! sql_text {
    ($(#[$comment:meta])* $name:ident) => {
        $(#[$comment])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(String);

        impl $name {
            /// Wraps trusted SQL of this kind. The caller must have quoted anything that a user wrote.
            pub fn from_sql(text: impl Into<String>) -> Self {
                Self(text.into())
            }
        }

        impl Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

sql_text!(
    /// A name, quoted where it has to be, and perhaps qualified.
    Ident
);
sql_text!(
    /// A constant, perhaps with a cast.
    Literal
);
sql_text!(
    /// A condition that can stand beside AND, or after NOT, without more parentheses.
    Predicate
);

/// Joins `items` with commas.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Ident {
    /// Returns an output's positional name (`c1`, `c2`, ...), which generated SQL uses so that renames do not matter.
    pub fn output(output: usize) -> Self {
        Self(format!("c{}", output + 1))
    }

    /// Returns the first `count` positional names, joined with commas.
    pub fn outputs(count: usize) -> String {
        list((0..count).map(Self::output))
    }

    /// Qualifies this column with one of our own table aliases.
    pub fn of(&self, alias: &'static str) -> Self {
        Self(format!("{alias}.{self}"))
    }
}

impl Predicate {
    pub fn always() -> Self {
        Self("true".into())
    }

    pub fn any(arms: impl IntoIterator<Item = impl Display>) -> Self {
        let arms: Vec<String> = arms.into_iter().map(|arm| arm.to_string()).collect();
        Self(if arms.is_empty() { "false".into() } else { format!("({})", arms.join(" OR ")) })
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(format!("({self} AND {other})"))
    }

    /// Returns a condition that holds where this one is false or NULL.
    pub fn is_not_true(&self) -> Self {
        Self(format!("({self} IS NOT TRUE)"))
    }
}

/// One column of a query that merges partial rows.
pub struct MergeColumn {
    pub input: Ident,
    pub role: Role,
    /// A type to give the result, as SQL.
    pub cast: Option<String>,
}

/// An aggregate that merges states, with any arguments that come before the state.
pub struct Merger {
    pub name: Ident,
    pub constants: Vec<Literal>,
}

impl Merger {
    /// Returns its call.
    pub fn of(&self, state: impl std::fmt::Display) -> String {
        format!(
            "{}({})",
            self.name,
            list(self.constants.iter().map(Literal::to_string).chain([state.to_string()]))
        )
    }
}

impl From<Ident> for Merger {
    fn from(name: Ident) -> Self {
        Self { name, constants: Vec::new() }
    }
}

pub enum Role {
    Key,
    State(Merger),
    /// A final value, left NULL for the caller to compute from the merged states.
    Value,
}

/// Builds the query that merges the partial rows in `from` into one row for each group. Rollups,
/// aggregating tables and distributed views all use it.
pub fn merge_query(columns: &[MergeColumn], from: &str, filter: Option<&Predicate>) -> String {
    let output = |(output, MergeColumn { input, role, cast }): (usize, &MergeColumn)| {
        let merged = match role {
            Role::Key => input.to_string(),
            Role::State(aggregate) => aggregate.of(input),
            Role::Value => "NULL".into(),
        };
        let cast = cast.as_ref().map(|name| format!("::{name}")).unwrap_or_default();
        format!("{merged}{cast} AS {}", Ident::output(output))
    };
    let keys = columns.iter().filter(|column| matches!(column.role, Role::Key));
    format!(
        "SELECT {} FROM {from} {} GROUP BY {}",
        list(columns.iter().enumerate().map(output)),
        filter.map(|filter| format!("WHERE {filter}")).unwrap_or_default(),
        list(keys.map(|key| &key.input))
    )
}

/// Replaces each `$n` in SQL that PostgreSQL has printed, outside strings and quoted names. It
/// prints no comments or dollar quotes, and no backslash escapes under `standard_conforming_strings`.
pub fn substitute(printed: &str, parameter: impl Fn(usize) -> String) -> String {
    let (mut done, mut rest) = (String::new(), printed);
    while let Some(at) = rest.find(['\'', '"', '$']) {
        let (mark, after) = rest[at..].split_at(1);
        done += &rest[..at];
        rest = if mark == "$" {
            let digits = after.find(|it: char| !it.is_ascii_digit()).unwrap_or(after.len());
            done += &after[..digits].parse().map_or(mark.to_owned(), &parameter);
            &after[digits..]
        } else {
            let end = after.find(mark).map_or(after.len(), |end| end + 1);
            done += mark;
            done += &after[..end];
            &after[end..]
        };
    }
    done + rest
}

#[test]
fn parameters_are_replaced_only_outside_quotes() {
    let printed = r#"f($1, '$1 "', 'it''s $2', "$2'", $12)"#;
    assert_eq!(
        substitute(printed, |n| format!("<{n}>")),
        r#"f(<1>, '$1 "', 'it''s $2', "$2'", <12>)"#
    );
}
