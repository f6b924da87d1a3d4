//! The table of aggregate families: all the aggregates that can be merged, and how.
//!
//! Rollups, routing and feeds look functions up here, and `cargo xtask families` generates from it
//! the SQL of the families that have their own state type. docs/development.md says how to add one.

use strata_states::Kind;

pub struct Family {
    /// The family's aggregates have this name, plus the suffix of a `Verb`.
    pub name: &'static str,
    /// PostgreSQL's built-in aggregates in this family.
    pub builtins: &'static [&'static str],
    pub state: StateType,
    /// Whether duplicate rows leave the result unchanged, as with `max`.
    pub ignores_duplicates: bool,
    pub removal: Removal,
}

/// What becomes of a state when one of its rows is updated or deleted.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    /// The row is subtracted.
    Subtracts,
    /// The state is that of one row, as with `max`, and changes only if that is the row that goes.
    IfShown,
    /// The group is computed again.
    Recomputes,
}

pub enum StateType {
    /// The value is its own state, as with `sum`. An aggregating table can merge it only if it has a rule.
    Value(Option<PlainRule>),
    /// The type `strata.NAME_partial`.
    Own(OwnState),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlainRule {
    Sum,
    Min,
    Max,
    Any,
}

pub struct OwnState {
    pub kind: Kind,
    /// Each argument list that `NAME_state` takes, with the suffix of its transition function's symbol.
    pub inputs: &'static [(&'static str, &'static str)],
    pub reading: Reading,
    /// Other names under which the state is merged and read, such as `stddev`, each with its result type.
    pub other_readers: &'static [(&'static str, &'static str)],
    /// The state type's STORAGE. `space` is the aggregates' SSPACE.
    pub storage: &'static str,
    pub space: u32,
    /// Whether states can be merged only if they were made from the same input types.
    pub is_typed: bool,
    /// Rewrites one of `builtins`, for an input type, as an expression over mergeable aggregates.
    pub builtin_recipe: Option<fn(&str, Input) -> String>,
}

/// How `NAME_value` makes the value of a state.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// From the state alone. The value has this type.
    Plain(&'static str),
    /// The state holds a value of any type, so the function also takes a NULL of that type.
    OfAnyType,
    /// Likewise, and the value is an array of that type.
    ArrayOfAnyType,
    /// The function also takes the aggregate's last argument, which is not part of the state. The
    /// SQL that takes that argument is not generated.
    WithArgument,
}

impl Reading {
    /// Whether the state names a type, and holds values of it.
    pub fn holds_values(self) -> bool {
        matches!(self, Self::OfAnyType | Self::ArrayOfAnyType)
    }
}

/// The kinds of input that a recipe tells apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    /// `smallint` or `integer`.
    Narrow,
    Float,
    Interval,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    /// `f` aggregates rows into a value.
    Compute,
    /// `f_state` aggregates rows into a state.
    State,
    /// `f_merge` merges states into a value.
    Merge,
    /// `f_merge_state` merges states into a state.
    MergeState,
}

const fn plain(
    name: &'static str,
    builtins: &'static [&'static str],
    rule: Option<PlainRule>,
    ignores_duplicates: bool,
) -> Family {
    let removal = match rule {
        Some(PlainRule::Sum) => Removal::Subtracts,
        Some(PlainRule::Min | PlainRule::Max) => Removal::IfShown,
        Some(PlainRule::Any) | None => Removal::Recomputes,
    };
    Family { name, builtins, state: StateType::Value(rule), ignores_duplicates, removal }
}

const fn own(
    state: OwnState,
    builtins: &'static [&'static str],
    ignores_duplicates: bool,
) -> Family {
    let (name, removal) = (state.kind.name(), Removal::Recomputes);
    Family { name, builtins, state: StateType::Own(state), ignores_duplicates, removal }
}

const fn small(kind: Kind, reading: Reading) -> OwnState {
    OwnState {
        kind,
        inputs: &[("value float8", "add")],
        reading,
        other_readers: &[],
        storage: "main",
        space: 32,
        is_typed: false,
        builtin_recipe: None,
    }
}

const fn of_one_row(kind: Kind) -> Family {
    let state = OwnState {
        inputs: &[("value anyelement, by \"any\"", "add")],
        storage: "extended",
        space: 256,
        is_typed: true,
        ..small(kind, Reading::OfAnyType)
    };
    Family { removal: Removal::IfShown, ..own(state, &[], true) }
}

const AVG: OwnState =
    OwnState { builtin_recipe: Some(mean), ..small(Kind::Avg, Reading::Plain("float8")) };
const STATS: OwnState = OwnState {
    other_readers: &[("stddev", "float8"), ("variance", "float8")],
    builtin_recipe: Some(variance),
    ..small(Kind::Stats, Reading::Plain("strata.stats_summary"))
};
const UNIQ: OwnState = OwnState {
    inputs: &[("value anyelement", "add"), ("value anyelement, \"precision\" integer", "add")],
    // HyperLogLog registers do not compress.
    storage: "external",
    space: 512,
    ..small(Kind::Uniq, Reading::Plain("bigint"))
};
const UNIQ_EXACT: OwnState = OwnState {
    inputs: &[("value anyelement", "add")],
    storage: "extended",
    space: 1024,
    ..small(Kind::UniqExact, Reading::Plain("bigint"))
};
const QUANTILE: OwnState = OwnState {
    inputs: &[("value float8", "add"), ("value float8, compression integer", "add")],
    storage: "external",
    space: 1024,
    ..small(Kind::Quantile, Reading::WithArgument)
};
const OHLC: OwnState = OwnState {
    inputs: &[
        ("ts timestamptz, price float8, volume float8", "add_timestamptz"),
        ("ts timestamp, price float8, volume float8", "add_timestamp"),
        ("ts bigint, price float8, volume float8", "add_integer"),
        ("ts timestamptz, price float8, volume float8, sequence bigint", "add_timestamptz"),
        ("ts timestamp, price float8, volume float8, sequence bigint", "add_timestamp"),
        ("ts bigint, price float8, volume float8, sequence bigint", "add_integer"),
    ],
    space: 128,
    is_typed: true,
    ..small(Kind::Ohlc, Reading::Plain("strata.candle"))
};
const HISTOGRAM: OwnState = OwnState {
    inputs: &[("value float8, min float8, max float8, nbuckets integer", "add")],
    storage: "extended",
    space: 512,
    ..small(Kind::Histogram, Reading::Plain("integer[]"))
};
const TOP_K: OwnState = OwnState {
    inputs: &[("value anyelement, k integer", "add")],
    storage: "extended",
    space: 2048,
    is_typed: true,
    ..small(Kind::TopK, Reading::ArrayOfAnyType)
};
const COUNTER: OwnState = OwnState {
    inputs: &[
        ("ts timestamptz, value float8", "add_timestamptz"),
        ("ts timestamp, value float8", "add_timestamp"),
        ("ts bigint, value float8", "add_integer"),
    ],
    space: 1024,
    is_typed: true,
    ..small(Kind::Counter, Reading::Plain("strata.counter_summary"))
};
const TIME_AVG: OwnState = OwnState {
    inputs: &[
        ("ts timestamptz, value float8", "add_timestamptz"),
        ("ts timestamp, value float8", "add_timestamp"),
        ("ts bigint, value float8", "add_integer"),
        ("ts timestamptz, value float8, method text", "add_timestamptz"),
        ("ts timestamp, value float8, method text", "add_timestamp"),
        ("ts bigint, value float8, method text", "add_integer"),
    ],
    space: 1024,
    is_typed: true,
    ..small(Kind::TimeAvg, Reading::Plain("float8"))
};
const REGRESSION: OwnState = OwnState {
    inputs: &[("y float8, x float8", "add")],
    space: 96,
    builtin_recipe: Some(regression),
    ..small(Kind::Regression, Reading::Plain("strata.regression_summary"))
};
const OF_TWO_VARIABLES: [&str; 12] = [
    "corr",
    "covar_pop",
    "covar_samp",
    "regr_count",
    "regr_avgx",
    "regr_avgy",
    "regr_sxx",
    "regr_syy",
    "regr_sxy",
    "regr_slope",
    "regr_intercept",
    "regr_r2",
];

/// The family of all users' aggregates that have a combine function. Its aggregates take the user's as their first argument.
pub const USER: &str = "user";

pub static FAMILIES: &[Family] = &[
    plain("count", &["count"], Some(PlainRule::Sum), false),
    plain("sum", &["sum"], Some(PlainRule::Sum), false),
    plain("min", &["min"], Some(PlainRule::Min), true),
    plain("max", &["max"], Some(PlainRule::Max), true),
    plain("any", &["any_value"], Some(PlainRule::Any), true),
    plain("bool_and", &["bool_and", "every"], Some(PlainRule::Min), true),
    plain("bool_or", &["bool_or"], Some(PlainRule::Max), true),
    plain("bit_and", &["bit_and"], None, true),
    plain("bit_or", &["bit_or"], None, true),
    plain("bit_xor", &["bit_xor"], None, false),
    own(AVG, &["avg"], false),
    own(STATS, &["variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop"], false),
    own(UNIQ, &[], true),
    own(UNIQ_EXACT, &[], true),
    own(QUANTILE, &[], false),
    of_one_row(Kind::ArgMin),
    of_one_row(Kind::ArgMax),
    of_one_row(Kind::First),
    of_one_row(Kind::Last),
    own(OHLC, &[], false),
    Family { removal: Removal::Subtracts, ..own(HISTOGRAM, &[], false) },
    own(TOP_K, &[], false),
    own(COUNTER, &[], false),
    own(TIME_AVG, &[], false),
    own(REGRESSION, &OF_TWO_VARIABLES, false),
    plain(USER, &[], None, false),
];

/// In a recipe, `$1` is the input, `#` stands for the FILTER clause and `@` for the extension's schema.
fn mean(_: &str, input: Input) -> String {
    let total = match input {
        Input::Float => "sum($1::float8)#",
        Input::Interval => "sum($1)#",
        Input::Narrow | Input::Other => "(sum($1)#)::numeric",
    };
    format!("strata_internal.mean({total}, count($1)#)")
}

fn variance(name: &str, input: Input) -> String {
    if input == Input::Float {
        let field = name.trim_end_matches("_samp");
        let field = if field == "var" { "variance" } else { field };
        return format!("(@stats_value(@stats_state($1::float8)#)).{field}");
    }
    let wide = if input == Input::Narrow { "bigint" } else { "numeric" };
    let variance = format!(
        "strata_internal.exact_variance(count($1)#, sum($1)#, sum($1::{wide} * $1::{wide})#, {})",
        u8::from(!name.ends_with("_pop"))
    );
    match name.starts_with("stddev") {
        true => format!("strata_internal.exact_root({variance})"),
        false => variance,
    }
}

fn regression(name: &str, _: Input) -> String {
    let field = format!(
        "(@regression_value(@regression_state($1, $2)#)).{}",
        name.trim_start_matches("regr_")
    );
    if name == "regr_count" { format!("coalesce({field}, 0)") } else { field }
}

impl Family {
    /// Whether its states merge only if their times do not overlap.
    pub fn is_series(&self) -> bool {
        self.own_state().is_some_and(|state| state.kind.is_series())
    }

    pub fn of_builtin(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.builtins.contains(&name))
    }

    /// Looks up one of the extension's aggregates. Returns its family, its name without the suffix, and its verb.
    pub fn of_own(name: &str) -> Option<(&'static Self, &'static str, Verb)> {
        let name = if name == "any_value" { "any" } else { name };
        let verbs =
            [("_merge_state", Verb::MergeState), ("_state", Verb::State), ("_merge", Verb::Merge)];
        let with_verb = |(suffix, verb)| Some((name.strip_suffix(suffix)?, verb));
        let (stem, verb) = verbs.into_iter().find_map(with_verb).unwrap_or((name, Verb::Compute));
        FAMILIES.iter().find_map(|family| {
            let others = family.own_state().into_iter().flat_map(|state| state.other_readers);
            let mut readers = others.map(|&(reader, _)| reader).chain([family.name]);
            Some((family, readers.find(|&reader| reader == stem)?, verb))
        })
    }

    pub fn own_state(&self) -> Option<&OwnState> {
        match &self.state {
            StateType::Own(state) => Some(state),
            StateType::Value(_) => None,
        }
    }

    pub fn plain_rule(&self) -> Option<PlainRule> {
        match self.state {
            StateType::Value(rule) => rule,
            StateType::Own(_) => None,
        }
    }
}
