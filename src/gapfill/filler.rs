//! Adds the missing buckets to groups that come sorted by series and then by bucket.

use super::{Bound, Role, Spec};
use crate::error::{self, Error};
use crate::pg::datum::Value;
use crate::pg::expanding::{Expander, Fields, Input};
use crate::pg::expr::Expr;
use crate::pg::memory::{Context, Kept};
use crate::pg::order::Order;
use crate::pg::private;
use crate::pg::types::{self, Layout};
use crate::pg::zone::TimeZone;
use crate::time::buckets::{self, Temporal};
use crate::time::{Grid, TimeType};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, INT2OID, INT4OID};
use strata_time::calendar::DAY;
use strata_time::{Span, Tick, interpolation};

struct Column {
    role: Role,
    layout: Layout,
    /// For a key.
    order: Option<Order>,
    /// A carried value, or the last one of `locf`.
    kept: Kept,
    /// For `interpolate`, the series' last row, and what the lookup has found after it.
    before: Option<(Tick, Value)>,
    after: Option<Option<(Tick, Value)>>,
}

pub struct Filler {
    spec: Spec,
    columns: Vec<Column>,
    bucket: usize,
    time_type: TimeType,
    /// The buckets to fill. `None` before the first row.
    range: Option<(Grid, Span)>,
    /// The next bucket of the current series, if one is open.
    next: Option<Tick>,
    /// The row that has been fetched and not returned, and whether it is of the current series.
    waiting: Option<(Fields, bool)>,
    has_ended: bool,
}

impl Expander for Filler {
    fn begin(private: &[u8], columns: &[Expr], memory: Context) -> Self {
        let spec: Spec = private::decode(private);
        let column = |(expr, &role): (&Expr, &Role)| {
            let layout = Layout::of(expr.type_oid());
            let order = matches!(role, Role::Carried { is_key: true })
                .then(|| Order::of(expr.type_oid(), expr.collation()));
            Column {
                role,
                layout,
                order,
                kept: Kept::new(layout, memory),
                before: None,
                after: None,
            }
        };
        let bucket =
            spec.roles.iter().position(|it| matches!(it, Role::Bucket)).expect("it has a bucket");
        Self {
            time_type: TimeType::of(columns[bucket].type_oid()).expect("a bucket is a time"),
            columns: columns.iter().zip(&spec.roles).map(column).collect(),
            spec,
            bucket,
            range: None,
            next: None,
            waiting: None,
            has_ended: false,
        }
    }

    fn restart(&mut self) {
        (self.range, self.next, self.waiting, self.has_ended) = (None, None, None, false);
    }

    fn next(&mut self, input: &Input) -> Option<Fields> {
        let is_first = self.range.is_none();
        let (grid, range) = self.range.clone().unwrap_or_else(|| self.find_range(input));
        self.range = Some((grid, range.clone()));
        if self.waiting.is_none() && !self.has_ended {
            self.waiting = input.fetch().map(|row| {
                let is_same = self.is_in_series(&row);
                (row, is_same)
            });
            self.has_ended = self.waiting.is_none();
        }
        // With no keys there is one series, even if it has no rows.
        if is_first && (!self.has_ended || self.columns.iter().all(|it| it.order.is_none())) {
            self.start_series(range.start);
        }
        loop {
            let next = self.next?;
            let own = self.waiting.as_ref().filter(|(_, is_same)| *is_same);
            let time =
                own.map(|(row, _)| self.time_type.tick_or_null(row[self.bucket].map(Value::word)));
            if next < time.map_or(range.end, |time| time.min(range.end)) {
                self.next = Some(grid.bucket_end(next));
                return Some(self.gap(next, next == range.start, time, input));
            }
            if let Some(time) = time {
                self.next = Some(if (next..range.end).contains(&time) {
                    grid.bucket_end(time)
                } else {
                    next
                });
                return Some(self.take_row(time, time == range.start, input));
            }
            self.waiting.as_ref()?;
            self.start_series(range.start);
        }
    }
}

impl Filler {
    fn find_range(&self, input: &Input) -> (Grid, Span) {
        let (no_row, time_type) = (vec![None; self.columns.len()], self.time_type);
        let given = |at: usize, name: &'static str| {
            input.evaluate(at, &no_row).unwrap_or_else(|| error::null_argument(name)).as_base_type()
        };
        let width = given(self.spec.width, "bucket_width");
        let grid = match time_type.is_integer() {
            true => buckets::integer(width.get(), 0),
            false => {
                let zone = self
                    .spec
                    .zone
                    .map(|at| TimeZone::named(&given(at, "timezone").get::<String>()));
                Temporal { zone, ..Temporal::new(time_type, width.get()) }.grid()
            }
        };
        let tick = |&Bound { expression, is_past }: &Bound, name| {
            let value = given(expression, name);
            let own = TimeType::of(value.type_oid()).expect("a bound is a time");
            // Only a conversion to or from `timestamptz` needs the session's zone, and none may round.
            let tick = match [own, time_type].contains(&TimeType::Timestamptz) {
                true => {
                    if time_type == TimeType::Timestamptz { time_type } else { TimeType::Timestamp }
                        .point(value)
                }
                false => own.tick(value.word()),
            };
            tick + Tick::from(is_past)
        };
        let start =
            self.spec.starts.iter().map(|it| tick(it, "start")).max().expect("it has a start");
        let finish =
            self.spec.finishes.iter().map(|it| tick(it, "finish")).min().expect("it has a finish");
        let start =
            if time_type == TimeType::Date { start + (-start).rem_euclid(DAY) } else { start };
        let end = finish.min(time_type.range().end).min(grid.finite().end);
        if start >= finish.max(grid.finite().end) {
            return (grid, start..start);
        }
        if !grid.finite().contains(&start) || time_type.word(grid.bucket_start(start)).is_none() {
            Error::invalid(
                "the start of time_bucket_gapfill is out of range",
                "Give a finite start, whose bucket its type can hold.",
            )
            .raise();
        }
        (grid, grid.bucket_start(start)..end)
    }

    fn is_in_series(&self, row: &Fields) -> bool {
        self.columns.iter().zip(row).all(|(column, &value)| {
            match (column.order, column.kept.get(), value) {
                (None, ..) => true,
                (Some(order), Some(kept), Some(value)) => order.compare(kept, value).is_eq(),
                (_, kept, value) => kept.is_none() && value.is_none(),
            }
        })
    }

    /// Opens the series of the waiting row.
    fn start_series(&mut self, start: Tick) {
        for (at, column) in self.columns.iter_mut().enumerate() {
            let is_carried = matches!(column.role, Role::Carried { .. });
            column
                .kept
                .set(self.waiting.as_ref().filter(|_| is_carried).and_then(|(row, _)| row[at]));
            (column.before, column.after) = (None, None);
        }
        self.waiting.iter_mut().for_each(|(_, is_same)| *is_same = true);
        self.next = Some(start);
    }

    /// `following` is the bucket of the series' next row, which is the waiting one.
    fn gap(
        &mut self,
        time: Tick,
        is_start: bool,
        following: Option<Tick>,
        input: &Input,
    ) -> Fields {
        let time_type = self.time_type;
        let known = |column: &Column| match column.role {
            Role::Bucket => Some(time_type.value(time)),
            Role::Carried { .. } => column.kept.get(),
            _ => None,
        };
        let mut row: Fields = self.columns.iter().map(known).collect();
        for (at, column) in self.columns.iter_mut().enumerate() {
            match column.role {
                Role::Locf { before, .. } => {
                    row[at] = column.last_value(is_start.then_some(before), &row, input)
                }
                Role::Interpolated { before, after } => {
                    let layout = column.layout;
                    let look_up =
                        |lookup: usize| sample(input.evaluate(lookup, &row)?, time_type, layout);
                    if is_start && column.before.is_none() {
                        column.before = look_up(before);
                    }
                    let later = match following.zip(self.waiting.as_ref()) {
                        Some((time, (row, _))) => row[at]
                            .filter(|_| time_type.range().contains(&time))
                            .map(|value| (time, value)),
                        None => *column.after.get_or_insert_with(|| look_up(after)),
                    };
                    row[at] = column
                        .before
                        .zip(later)
                        .map(|(before, after)| between(before, after, time, time_type));
                }
                _ => {}
            }
        }
        row
    }

    fn take_row(&mut self, time: Tick, is_start: bool, input: &Input) -> Fields {
        let (mut row, _) = self.waiting.take().expect("a row is waiting");
        for (at, column) in self.columns.iter_mut().enumerate() {
            match column.role {
                Role::Locf { before, treats_null_as_missing: true } if row[at].is_none() => {
                    row[at] = column.last_value(is_start.then_some(before), &row, input)
                }
                Role::Locf { .. } => column.kept.set(row[at]),
                Role::Interpolated { .. } => {
                    column.before = row[at]
                        .filter(|_| self.time_type.range().contains(&time))
                        .map(|value| (time, value))
                }
                _ => {}
            }
        }
        row
    }
}

impl Column {
    fn last_value(&mut self, lookup: Option<usize>, row: &Fields, input: &Input) -> Option<Value> {
        if let Some(lookup) = lookup.filter(|_| self.kept.get().is_none()) {
            self.kept.set(input.evaluate(lookup, row));
        }
        self.kept.get()
    }
}

/// Reads the time and the value that a lookup of `interpolate` has found.
fn sample(record: Value, time_type: TimeType, layout: Layout) -> Option<(Tick, Value)> {
    let (fields, wanted) = (record.fields(), [time_type.oid(), layout.type_oid()]);
    let fits = |((field, _), wanted): (&(Option<Value>, _), _)| {
        field.is_none_or(|it| types::base_type(it.type_oid()) == wanted)
    };
    if fields.len() != wanted.len() || !fields.iter().zip(wanted).all(fits) {
        let [time, value] = wanted.map(types::name);
        let problem = format!("prev and next of interpolate must be rows of {time} and {value}");
        Error::TypeMismatch {
            problem,
            hint: format!("Write (SELECT (ts, value::{value}) FROM … LIMIT 1)."),
        }
        .raise();
    }
    Some((time_type.tick(fields[0].0?.word()), fields[1].0?.as_base_type()))
}

fn between(
    (start, first): (Tick, Value),
    (end, last): (Tick, Value),
    time: Tick,
    time_type: TimeType,
) -> Value {
    let unit = if time_type == TimeType::Date { DAY } else { 1 };
    let weights = [(end - time) / unit, (time - start) / unit];
    let whole = || interpolation::of_integers([first, last].map(Value::get), weights);
    let found = match first.type_oid() {
        FLOAT8OID => {
            Some(Value::of(interpolation::of_doubles([first, last].map(Value::get), weights)))
        }
        FLOAT4OID => Some(
            first.with_word(
                (interpolation::of_floats(
                    [first, last].map(|it| f32::from_bits(it.word() as u32)),
                    weights,
                )
                .to_bits() as i32)
                    .into(),
            ),
        ),
        INT2OID => whole().filter(|&it| i16::try_from(it).is_ok()).map(|it| first.with_word(it)),
        INT4OID => whole().filter(|&it| i32::try_from(it).is_ok()).map(|it| first.with_word(it)),
        _ => whole().map(Value::of),
    };
    found.unwrap_or_else(|| {
        Error::invalid(
            "an interpolated value is out of range",
            "Have prev find a row before the gap, and next one after it.",
        )
        .raise()
    })
}
