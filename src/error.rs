//! Every error and notice that a user can get from pg_strata, and its wording.

use crate::pg::{self, Oid, relation, types};
use pgrx::PgLogLevel;
use pgrx::PgSqlErrorCode::{self, *};
use pgrx::pg_sys::panic::ErrorReport;
use strata_states::Error as StateError;

pub use pg::error::{internals_altered, null_argument};

pub enum Error {
    /// Something that would break the promise.
    Unsupported {
        construct: String,
        instead: String,
    },
    /// A value that an argument or an option cannot have.
    Invalid {
        problem: String,
        hint: &'static str,
    },
    /// One of PostgreSQL's own errors, with what it means here.
    Explained {
        code: PgSqlErrorCode,
        message: String,
        hint: String,
    },

    HistogramOutOfRange,
    NotInstalled,
    NotUpdated,
    NotPreloaded,
    /// An internal function.
    NotByHand(&'static str),
    InternalPart(Oid),
    GuardedPart,
    NotForDistributed(Oid),
    RestoreOverHistory(Oid),
    DumpOvertaken(Oid),
    DumpOfDistributed(Oid),
    DumpWhileDetaching {
        partition: Oid,
        view: Oid,
    },
    RestoreClashes,
    NotARollup(Oid),
    NotMergeable {
        view: Oid,
        cause: String,
        instead: &'static str,
    },

    MissingPrivilege {
        privilege: &'static str,
        object: String,
    },
    NameTaken(String),
    NotAKey {
        name: String,
        view: Oid,
    },
    TooManyColumnNames,
    NoCollation(String),
    UnknownOption(String),
    /// A relation, and the kind of policy.
    PolicyExists(Oid, &'static str),
    NoPolicy(Oid, &'static str),
    NotReady(Oid),
    NotASource(Oid),
    NoTimeColumn(Oid),
    NotAHypertable(Oid),
    NoSuchJob(i32),
    SourceHasGroups(Oid),
    OverExpired {
        partition: Oid,
        view: Oid,
        /// Whether it is the table that was detached, with other rows.
        is_changed: bool,
    },
    PartitionNotExpired {
        partition: String,
        view: Oid,
        keeps_history: bool,
    },
    /// What a partition's leaving has come to mean can no longer be carried out.
    VerdictTooLate {
        partition: String,
        view: Oid,
        is_expiry: bool,
    },
    ReplacedTooLate {
        partition: String,
        view: Oid,
    },
    HistoryDropped(String),
    ExpiryPublished {
        table: Oid,
        publication: String,
        remedy: String,
    },
    RowsSurvive(Oid),
    ExpiryCascades(Oid),
    NoSuchColumn {
        name: String,
        view: Oid,
    },
    ColumnTaken {
        name: String,
        view: Oid,
    },
    ColumnInUse {
        name: String,
        user: String,
    },
    NotAnExpression,
    NotAggregating(Oid),
    HasDependent {
        table: Oid,
        dependent: String,
    },
    NoRule(String),
    FeedExists(String),
    NoFeed(String),
    FeedCycle {
        source: Oid,
        target: Oid,
    },
    NullInColumn {
        view: Oid,
        column: String,
    },
    DamagedSegment(Oid),
    ClockExists(Oid),
    NoClock(Oid),
    RollupDropped,
    PartDropped {
        view: Oid,
        part: String,
    },

    ChangedUnderCursor,
    /// A concurrent transaction got in the way.
    Conflict(&'static str),
    BucketOutOfRange {
        is_integer: bool,
    },

    SumOutOfRange {
        is_integer: bool,
    },

    NotCountable(Oid),

    TypeMismatch {
        problem: String,
        hint: String,
    },

    State {
        error: StateError,
        is_text: bool,
    },
}

struct Wording(PgSqlErrorCode, String, String);

impl Error {
    pub fn unsupported(construct: impl Into<String>, instead: impl Into<String>) -> Self {
        Self::Unsupported { construct: construct.into(), instead: instead.into() }
    }

    pub fn invalid(problem: impl Into<String>, hint: &'static str) -> Self {
        Self::Invalid { problem: problem.into(), hint }
    }

    #[cold]
    pub fn raise(self) -> ! {
        let Wording(code, message, hint) = self.wording();
        pg::error::raise(code, message, hint)
    }

    fn wording(self) -> Wording {
        let name = relation::name;
        let say = |code, message: String, hint: &str| Wording(code, message, hint.to_owned());
        match self {
            Self::Unsupported { construct, instead } => {
                Wording(ERRCODE_FEATURE_NOT_SUPPORTED, construct, instead)
            }
            Self::Invalid { problem, hint } => say(ERRCODE_INVALID_PARAMETER_VALUE, problem, hint),
            Self::Explained { code, message, hint } => Wording(code, message, hint),

            Self::NotInstalled => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "extension \"pg_strata\" is not installed in this database".into(),
                "Run CREATE EXTENSION pg_strata.",
            ),
            Self::NotUpdated => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "extension \"pg_strata\" is older in this database than its library".into(),
                "Run ALTER EXTENSION pg_strata UPDATE.",
            ),
            Self::NotPreloaded => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "statements are not measured, because pg_strata is not preloaded".into(),
                "Add pg_strata to shared_preload_libraries, and restart the server.",
            ),
            Self::NotByHand(function) => say(
                ERRCODE_INSUFFICIENT_PRIVILEGE,
                format!("strata_internal.{function} can be used only where pg_strata has put it"),
                "Read the view of the rollup or the aggregating table, and write as usual.",
            ),
            Self::NotForDistributed(oid) => say(
                ERRCODE_FEATURE_NOT_SUPPORTED,
                format!("this is not supported for \"{}\", which Citus distributes", name(oid)),
                "A distributed rollup has levels, state views, refreshes and retention, and a distributed aggregating table has inserts, feeds and merges.",
            ),
            Self::InternalPart(oid) => say(
                ERRCODE_INSUFFICIENT_PRIVILEGE,
                format!("\"{}\" is internal to pg_strata, and only a superuser can change it directly", name(oid)),
                "Change the rollup or the aggregating table that it belongs to.",
            ),
            Self::GuardedPart => say(
                ERRCODE_INSUFFICIENT_PRIVILEGE,
                "the parts of this rollup have the rows of a table with row-level security".into(),
                "Read the rollup's view. For a dump, use a role that has BYPASSRLS.",
            ),
            Self::DumpOvertaken(oid) => say(
                ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!("rows of rollup \"{}\" or of its source were moved or removed after this dump took its snapshot", name(oid)),
                "Run the dump again. Compression, expiry and DDL can do this only while a dump starts.",
            ),
            Self::DumpOfDistributed(oid) => say(
                ERRCODE_FEATURE_NOT_SUPPORTED,
                format!("cannot dump \"{}\", which Citus distributes, as a restore could not bring it back", name(oid)),
                "Back the cluster up physically, or name the other tables with --table.",
            ),
            Self::DumpWhileDetaching { partition, view } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("cannot dump rollup \"{}\" while \"{}\" is being detached, as a restore would count its rows twice", name(view), name(partition)),
                "Wait for the detach, or finish it with ALTER TABLE ... DETACH PARTITION ... FINALIZE.",
            ),
            Self::RestoreClashes => say(
                ERRCODE_DUPLICATE_TABLE,
                "the rollups of this dump cannot be restored, because their parts have the names of some that are here".into(),
                "Restore into a new database, or drop what kept --clean from removing the old ones.",
            ),
            Self::RestoreOverHistory(oid) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("cannot restore stored rows into a database in which rollup \"{}\" has history of its own", name(oid)),
                "Restore with --clean, or leave them out with --exclude-schema=strata_internal.",
            ),
            Self::NotARollup(oid) => say(
                ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{}\" is not a rollup", name(oid)),
                "The view strata.rollups lists them. An aggregating table gets a column with strata.add_merged_column.",
            ),
            Self::NotMergeable { view: oid, cause: what, instead } => say(
                ERRCODE_FEATURE_NOT_SUPPORTED,
                format!("rollup \"{}\" is not mergeable because of {what}, so it has no states", name(oid)),
                instead,
            ),

            Self::MissingPrivilege { privilege, object } => Wording(
                ERRCODE_INSUFFICIENT_PRIVILEGE,
                format!("permission denied for {object}"),
                format!("This needs the {privilege} privilege on it."),
            ),
            Self::NameTaken(taken) => say(
                ERRCODE_DUPLICATE_TABLE,
                format!("relation \"{taken}\" already exists"),
                "Choose another name, or drop it first.",
            ),
            Self::NotAKey { name: key, view } => say(
                ERRCODE_UNDEFINED_COLUMN,
                format!("\"{key}\" is not a group key of rollup \"{}\"", name(view)),
                "Name columns of the parent that its GROUP BY has, or pass '{}' for none.",
            ),
            Self::TooManyColumnNames => say(
                ERRCODE_SYNTAX_ERROR,
                "too many column names were specified".into(),
                "Give at most one name for each column of the query.",
            ),
            Self::NoCollation(column) => say(
                ERRCODE_INDETERMINATE_COLLATION,
                format!("could not determine which collation to use for column \"{column}\""),
                "Use the COLLATE clause to set the collation explicitly.",
            ),
            Self::UnknownOption(option) => say(
                ERRCODE_INVALID_PARAMETER_VALUE,
                format!("unrecognized rollup option \"{option}\""),
                "The options are continuous, materialized_only, chunk_interval, create_group_indexes, keep_history, columnstore and immutable_aggregates, and in strata.create_rollup also with_data.",
            ),
            Self::PolicyExists(oid, kind) => say(
                ERRCODE_DUPLICATE_OBJECT,
                format!("\"{}\" already has a {kind} policy", name(oid)),
                "Remove that policy first, or pass if_not_exists => true.",
            ),
            Self::NoPolicy(oid, kind) => say(
                ERRCODE_UNDEFINED_OBJECT,
                format!("\"{}\" has no {kind} policy", name(oid)),
                "Pass if_exists => true to ignore that.",
            ),
            Self::NotReady(oid) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("rollup \"{}\" may have missed changes, because its capture is incomplete", name(oid)),
                "Finish the restore, or repair it with REFRESH MATERIALIZED VIEW.",
            ),
            Self::NotASource(oid) => say(
                ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{}\" is neither a rollup nor the source of one", name(oid)),
                match relation::kind(oid) {
                    Some(relation::Kind::View) => "Name a table that has rollups, a rollup, or an aggregating table. A stream keeps no rows.",
                    _ => "Create a rollup on it first. For a partition, name the table that the rollups read.",
                },
            ),
            Self::NoTimeColumn(oid) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("nothing tells by which column the rows of \"{}\" expire", name(oid)),
                "Make it a hypertable, or create a rollup with a time bucket on it.",
            ),
            Self::NotAHypertable(oid) => say(
                ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{}\" is neither a hypertable nor a rollup", name(oid)),
                "Call create_hypertable on a table first.",
            ),
            Self::NoSuchJob(id) => say(ERRCODE_UNDEFINED_OBJECT, format!("job {id} does not exist"), "The view strata.jobs lists the jobs."),
            Self::SourceHasGroups(oid) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("\"{}\" still has rows of the groups to forget", name(oid)),
                "Remove them there first, or they would be counted again.",
            ),
            Self::OverExpired { partition, view, is_changed } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!(
                    "\"{}\" {}covers a range whose rows have expired, and are still counted in rollup \"{}\"",
                    name(partition),
                    if is_changed { "has changed since it was detached, and " } else { "" },
                    name(view)
                ),
                "If its rows are new, SET strata.attach_as_new = on. If they replace the old ones, erase those with strata.forget first.",
            ),
            Self::PartitionNotExpired { partition, view, keeps_history } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!(
                    "partition \"{partition}\" would take its rows out of rollup \"{}\", which has history, because {}",
                    name(view),
                    if keeps_history { "an earlier partition still has rows" } else { "keep_history is off" }
                ),
                "To keep them counted, use strata.expire. To take them out, TRUNCATE the partition first, or SET strata.discard_history = on.",
            ),
            Self::VerdictTooLate { partition, view, is_expiry: true } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("rollup \"{}\" could not keep the rows of partition \"{partition}\", which has become the oldest after it left", name(view)),
                "Drop or detach the oldest partition first.",
            ),
            Self::VerdictTooLate { partition, view, is_expiry: false } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("the rows of partition \"{partition}\" are history of a rollup that is stacked on \"{}\" already, and cannot be taken back", name(view)),
                "To replace or delete its rows, TRUNCATE the partition in place of dropping it.",
            ),
            Self::ReplacedTooLate { partition, view } => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("the range of partition \"{partition}\" has rows again, after this transaction has made its old rows history of rollup \"{}\"", name(view)),
                "To replace its rows, insert the new ones before you expire rows or change the rollup. To add to them, commit first.",
            ),
            Self::HistoryDropped(rollup) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("cannot drop rollup \"{rollup}\", because nothing else has its history of expired rows"),
                "To discard that history, SET strata.discard_history = on. To keep the figures, copy them to a table first.",
            ),
            Self::ExpiryPublished { table, publication, remedy } => Wording(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("rows cannot expire from \"{}\", because publication \"{publication}\" would send that as deletes, and subscribers' rollups would lose their history", name(table)),
                format!("{remedy}To send plain deletes, set strata.expire_published = on, with ALTER DATABASE for a policy."),
            ),
            Self::ExpiryCascades(oid) => say(
                ERRCODE_FOREIGN_KEY_VIOLATION,
                format!("a foreign key would delete rows of \"{}\" that have not expired, and take them out of its rollups", name(oid)),
                "Expire those rows first.",
            ),
            Self::RowsSurvive(oid) => say(
                ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!("rows of \"{}\" changed or stayed while they were being expired", name(oid)),
                "Try again, unless a trigger or a rule keeps DELETE from removing them.",
            ),
            Self::NoSuchColumn { name: column, view } => say(
                ERRCODE_UNDEFINED_COLUMN,
                format!("column \"{column}\" of \"{}\" does not exist", name(view)),
                "Give the name as it is, without quotes. In a feed, name each output after its column with AS.",
            ),
            Self::ColumnTaken { name: column, view } => say(
                ERRCODE_DUPLICATE_COLUMN,
                format!("column \"{column}\" of \"{}\" already exists", name(view)),
                "Choose another name, or drop it first.",
            ),
            Self::ColumnInUse { name, user } => say(
                ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                format!("cannot drop column \"{name}\" because {user} depends on it"),
                "Drop or change that first.",
            ),
            Self::NotAggregating(oid) => say(
                ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{}\" is not an aggregating table", name(oid)),
                match relation::kind(oid) {
                    Some(relation::Kind::View) => "The view strata.aggregating_tables lists them. A rollup gets a column with strata.add_column, and a stream's columns are fixed.",
                    _ => "Make it one with strata.create_aggregating_table.",
                },
            ),
            Self::HasDependent { table, dependent } => say(
                ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                format!("cannot replace \"{}\" with a view because {dependent} depends on it", name(table)),
                "Drop that first. A view on it can be created again afterwards.",
            ),
            Self::NoRule(column) => say(
                ERRCODE_INVALID_PARAMETER_VALUE,
                format!("column \"{column}\" is no key and no state, and has no rule to merge it by"),
                "Give it the rule sum, min, max or any. To keep its latest value, make it a strata.arg_max_partial, filled by arg_max_state(value, time).",
            ),
            Self::FeedExists(feed) => say(
                ERRCODE_DUPLICATE_OBJECT,
                format!("feed \"{feed}\" already exists"),
                "Choose another name, or call strata.drop_feed first.",
            ),
            Self::NoFeed(feed) => say(
                ERRCODE_UNDEFINED_OBJECT,
                format!("feed \"{feed}\" does not exist"),
                "The view strata.feeds lists them.",
            ),
            Self::FeedCycle { source, target } => say(
                ERRCODE_INVALID_OBJECT_DEFINITION,
                format!("a feed from \"{}\" to \"{}\" would make a cycle", name(source), name(target)),
                "Rows must not come back to a table that they have passed.",
            ),
            Self::NullInColumn { view, column } => say(
                ERRCODE_NOT_NULL_VIOLATION,
                format!("null value in column \"{column}\" of relation \"{}\" violates not-null constraint", name(view)),
                "The table had that constraint when it was replaced. Give the column a value.",
            ),
            Self::NotAnExpression => say(
                ERRCODE_SYNTAX_ERROR,
                "the text must be one expression".into(),
                "Write it as in a select list, with no alias and no clause after it.",
            ),
            Self::DamagedSegment(oid) => say(
                ERRCODE_DATA_CORRUPTED,
                format!("a compressed segment in \"{}\" cannot be read", name(oid)),
                "It is damaged, or comes from a newer release of pg_strata. Restore it from a backup.",
            ),
            Self::ClockExists(oid) => say(
                ERRCODE_DUPLICATE_OBJECT,
                format!("\"{}\" already has an integer_now function", name(oid)),
                "Pass replace_if_exists => true.",
            ),
            Self::NoClock(oid) => say(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!(
                    "an offset needs the current time of \"{}\", whose time is an integer",
                    name(oid)
                ),
                "Call set_integer_now_func with a function that never returns NULL, or use NULL offsets.",
            ),
            Self::RollupDropped => say(
                ERRCODE_UNDEFINED_TABLE,
                "the rollup does not exist".into(),
                "Another session may have dropped it.",
            ),
            Self::PartDropped { view, part } => Wording(
                ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                format!("cannot drop {part} because rollup \"{}\" needs it", name(view)),
                "Drop the rollup instead.".into(),
            ),

            Self::ChangedUnderCursor => say(
                ERRCODE_OBJECT_IN_USE,
                "a table of the rollup was truncated, dropped or rewritten while a query in this session was reading it".into(),
                "Finish reading the rollup before that command.",
            ),
            Self::Conflict(cause) => say(
                ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!("could not serialize access: {cause}"),
                "The transaction should succeed if it is retried.",
            ),
            // The messages are those of PostgreSQL's own sums.
            Self::SumOutOfRange { is_integer } => say(
                ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
                if is_integer { "bigint out of range" } else { "value out of range: overflow" }.into(),
                "A sum is too large for its type. Sum the values as numeric.",
            ),
            Self::BucketOutOfRange { is_integer } => say(
                if is_integer {
                    ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE
                } else {
                    ERRCODE_DATETIME_FIELD_OVERFLOW
                },
                "the start of the bucket is out of range for its type".into(),
                "Use a narrower bucket, another origin or a wider type.",
            ),

            Self::NotCountable(type_oid) => say(
                ERRCODE_FEATURE_NOT_SUPPORTED,
                format!("cannot count distinct values of type {}", types::name(type_oid)),
                "Cast the value to text, or to another type in which equal values stay equal.",
            ),

            Self::TypeMismatch { problem, hint } => {
                Wording(ERRCODE_DATATYPE_MISMATCH, problem, hint)
            }

            Self::HistogramOutOfRange => Wording(
                ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
                "a count of the histogram is out of range for type integer".into(),
                "Use more buckets, or smaller groups.".into(),
            ),
            Self::State { error, is_text } => state_wording(error, is_text),
        }
    }
}

fn state_wording(error: StateError, is_text: bool) -> Wording {
    let malformed = if is_text {
        ERRCODE_INVALID_TEXT_REPRESENTATION
    } else {
        ERRCODE_INVALID_BINARY_REPRESENTATION
    };
    match error {
        StateError::WrongKind { expected, found } => Wording(
            malformed,
            format!(
                "expected a state of type strata.{}_partial, but got {}",
                expected.name(),
                found.map_or("something else".into(), |kind| format!("a {} state", kind.name()))
            ),
            format!("Make a state with the aggregate {}_state.", expected.name()),
        ),
        StateError::UnknownVersion { kind, version } => Wording(
            malformed,
            format!("{} state has unknown format version {version}", kind.name()),
            "It is damaged, or comes from a newer release of pg_strata.".into(),
        ),
        StateError::Damaged { kind, fault } => Wording(
            malformed,
            format!("invalid {} state: {fault}", kind.name()),
            "A state must be copied whole and unchanged.".into(),
        ),
        StateError::Parameter { name, value, allowed } => Wording(
            ERRCODE_INVALID_PARAMETER_VALUE,
            format!("{name} {value} is out of range"),
            format!("Use a value from {} to {}.", allowed.start(), allowed.end()),
        ),
        StateError::Fraction(fraction) => Wording(
            ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            format!("quantile {fraction} is not between 0 and 1"),
            "Write the 99th percentile as 0.99.".into(),
        ),
        StateError::FloatOverflow(kind) => Wording(
            ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            format!("value out of range: overflow in {} state", kind.name()),
            "Scale the values down.".into(),
        ),
        StateError::TooLarge(kind) if kind.is_series() => Wording(
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("{} cannot take more than {} rows in one group", kind.name(), strata_states::series::MOST_POINTS),
            format!("Make states of shorter buckets with {0}_state, and merge those with {0}_merge.", kind.name()),
        ),
        StateError::TooLarge(kind) => Wording(
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("{} cannot hold more than {} MB of distinct values", kind.name(), strata_states::uniq_exact::MOST_BYTES >> 20),
            match kind {
                strata_states::Kind::TopK => "Use a smaller k, or shorter values.".into(),
                _ => "Use uniq, which has a fixed size, or count(DISTINCT).".into(),
            },
        ),
        StateError::Mismatch { kind, what } => Wording(
            ERRCODE_INVALID_PARAMETER_VALUE,
            format!("the rows and states of one {} must have the same {what}", kind.name()),
            "Use the same arguments wherever its states are made, or group by those that differ.".into(),
        ),
        StateError::Bounds => Wording(
            ERRCODE_INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION,
            "the bounds of a histogram must be finite, and the lower one less than the upper".into(),
            "Values outside them are counted too, in the first and the last bucket.".into(),
        ),
        StateError::Overlap(kind) => Wording(
            ERRCODE_DATA_EXCEPTION,
            format!("cannot merge {} states whose times overlap", kind.name()),
            "Group by the series, and merge each state once. For a row inside a state's span, make that state again from its rows.".into(),
        ),
        StateError::Overflow(kind) => Wording(
            ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            format!("{} state stands for too many rows", kind.name()),
            "Check that no state is merged more than once.".into(),
        ),
    }
}

pub fn notice(message: String) {
    ErrorReport::new(ERRCODE_SUCCESSFUL_COMPLETION, message, "pg_strata")
        .report(PgLogLevel::NOTICE);
}

pub fn advice(message: String, hint: &str) {
    ErrorReport::new(ERRCODE_SUCCESSFUL_COMPLETION, message, "pg_strata")
        .set_hint(hint)
        .report(PgLogLevel::NOTICE);
}

pub fn warning(message: String, hint: String) {
    ErrorReport::new(ERRCODE_WARNING, message, "pg_strata")
        .set_hint(hint)
        .report(PgLogLevel::WARNING);
}
