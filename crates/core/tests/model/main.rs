//! The planners against a model: random writes, refreshes, levels and expiry on tables in memory.
//! After each step, every level's view and a routed query must equal the plain query.
//!
//! `STRATA_SEED` chooses the first seed, and `STRATA_ROUNDS` how many are run.

mod tables;

use fastrand::Rng;
use std::collections::BTreeSet;
use strata_core::*;
use strata_time::{EVERYTHING, Expiry, FIRST, Grid, NULL, RangeSet, Span, Tick};
use tables::{Level, Partial, Row, Rows, Spec, Tables, merge};

struct Model {
    tables: Tables,
    expiry: Expiry,
    /// The expired rows, with the kinds that they had then.
    expired: Partial,
    dirty: RangeSet,
    /// About the newest time. It stays 0 where there is no time axis.
    now: Tick,
    has_lookups: bool,

    rng: Rng,
}

/// It ends a batch after a random number of rows.
struct Batches<'a>(&'a Tables, usize);

impl RefreshProbes for Batches<'_> {
    fn probes(&self) -> &impl Probes {
        self.0
    }

    fn tail_below(&self) -> RangeSet {
        RangeSet::default()
    }

    fn batch(&self, work: &RangeSet, watermark: Tick) -> RangeSet {
        let base = &self.0.levels[0].spec;
        let times: BTreeSet<Tick> = self.0.source.iter().map(|row| row.time).collect();
        let end = match times.into_iter().filter(|&time| work.contains(time)).nth(self.1) {
            Some(last) if base.takes_deltas && last >= watermark && self.1.is_multiple_of(2) => {
                last + 1
            }
            Some(last) => base.grid().cut_above(last + 1),
            None => NULL,
        };
        work.within(FIRST..end)
    }

    fn extent(&self, times: &RangeSet) -> RangeSet {
        times.within(self.0.buckets_with_rows(times).hull().unwrap_or_default())
    }
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let spec = Spec {
            id: 0,
            time: (!seed.is_multiple_of(8)).then(|| Grid::integer(rng.i64(1..5), 0)),
            keys: vec!["shop".into(), "kind".into()],
            is_mergeable: true,
            takes_deltas: seed % 8 != 1,
            adds_to_history: seed % 8 != 1,
            parent: None,
        };
        let base = Level { spec, cut: None, stored: Rows::new(), expired_states: Rows::new() };
        Self {
            tables: Tables { levels: vec![base], ..Tables::default() },
            expiry: Expiry::default(),
            expired: Vec::new(),
            dirty: RangeSet::default(),

            now: 0,
            has_lookups: rng.bool(),

            rng,
        }
    }

    fn base(&self) -> &Spec {
        &self.tables.levels[0].spec
    }

    fn watermark(&self) -> Tick {
        self.tables.watermark.unwrap_or(FIRST)
    }

    fn some_time(&mut self) -> Tick {
        if self.base().time.is_none() { 0 } else { self.rng.i128(-10..self.now + 10) }
    }

    fn some_span(&mut self) -> Span {
        let [one, other] = [self.some_time(), self.some_time()];
        if self.rng.bool() { EVERYTHING } else { one.min(other)..one.max(other) + 1 }
    }

    fn invalidate(&mut self, time: Tick) {
        self.dirty.insert(time..time + 1);
    }

    fn insert(&mut self) {
        let time = if self.rng.bool() { self.some_time() } else { self.now };
        self.now += if self.base().time.is_some() { self.rng.i128(0..3) } else { 0 };
        let row = Row {
            time,
            shop: self.rng.u8(..3),
            item: self.rng.usize(..6),
            value: self.rng.i64(0..8) << self.rng.u8(..40),
        };
        self.tables.source.push(row);
        self.log(row, 1);
    }

    /// A prepared transaction logs its rows past the watermark too, and a large one only their times.
    fn log(&mut self, row: Row, sign: i64) {
        match self.rng.u8(..6) > 0 {
            true if row.time < self.watermark() || self.rng.bool() => {
                self.tables.late.push((row, sign))
            }
            _ if row.time < self.watermark() || self.rng.bool() => self.invalidate(row.time),
            _ => {}
        }
    }

    fn delete(&mut self) -> Option<Row> {
        let row = self.tables.source.swap_remove(self.rng.choice(0..self.tables.source.len())?);
        self.log(row, -1);
        Some(row)
    }

    fn update(&mut self) {
        if let Some(old) = self.delete() {
            let new = Row { shop: self.rng.u8(..3), value: old.value + self.rng.i64(-1..2), ..old };
            self.tables.source.push(new);
            self.log(new, 1);
        }
    }

    fn change_lookup(&mut self) {
        let (item, kind) = (self.rng.usize(..6), self.rng.u8(..3));
        self.tables.old_kinds.get_or_insert(self.tables.kinds);
        self.tables.kinds[item] = kind;
    }

    /// The groups at `times` whose maximum may have been removed, as the extension finds them.
    fn doubts(&self, times: &RangeSet, has_levels: bool) -> Dirty {
        let (base, grid) = (self.base(), self.base().grid());
        let mut deltas = self.tables.deltas();
        deltas.retain(|(key, _)| times.contains(key.0));
        let merged =
            merge(base, self.tables.levels[0].stored.clone().into_iter().chain(deltas).collect());
        let (mut dirty, mut values) = (Dirty::default(), [BTreeSet::new(), BTreeSet::new()]);
        for (((time, shop, kind), value), count) in self.tables.changed_rows() {
            let is_cut_off = self.tables.marks(0).cut_off(&grid).contains(&time);
            let is_shown = match merged.get(&(grid.cut_below(time), shop, kind)) {
                Some(&(_, _, max)) => max <= Some(value),
                None => has_levels || grid.cut_above(time + 1) > self.watermark(),
            };
            if times.contains(time) && count < 0 && is_cut_off {
                dirty.whole.insert(grid.cover(time..time + 1));
            } else if times.contains(time) && (count < 0 && is_shown || !base.takes_deltas) {
                dirty.groups.time.insert(grid.cover(time..time + 1));
                values
                    .iter_mut()
                    .zip([shop, kind])
                    .for_each(|(all, one)| _ = all.insert(one.map(|it| it.to_string())));
            }
        }
        let test = |(key, values): (&str, _)| KeyTest {
            key: key.into(),
            type_name: String::new(),
            values,
        };
        dirty.groups.set =
            Vec::from_iter(["shop", "kind"].into_iter().zip(values).map(test)).into();
        dirty
    }

    fn state(&self, level: LevelId, late_before: Tick) -> State {
        let late = || self.tables.late.iter().filter(|(row, _)| row.time < late_before);
        let mut times: Vec<i64> = late().map(|(row, _)| row.time as i64).collect();
        times.sort_unstable();
        let changed = || {
            RangeSet::from_iter(
                self.tables.deltas().into_iter().map(|((time, ..), _)| time..time + 1),
            )
        };
        let joined = self
            .tables
            .old_kinds
            .map(|_| self.base().grid().cover_all(&changed().within(FIRST..self.watermark())));
        let changes = Changes {
            dirty: self.dirty.clone(),
            late_rows: LateRows { times, joined },
            ..Changes::default()
        };
        State {
            marks: self.tables.marks(level),
            expiry: self.expiry.clone(),
            changes,
            faults: Vec::new(),
        }
    }

    /// Other steps may come between the batches of a refresh, so this stops early unless it `is_final`.
    fn refresh(&mut self, window: Span, target: Tick, is_final: bool) {
        let grid = self.base().grid();
        let mut request = Request {
            window: grid.cover(window),
            target: Some(if self.base().takes_deltas { target } else { grid.cut_above(target) }),
            force: self.rng.u8(..8) == 0,
            is_final,
            is_materialized_only: false,
            retries_faults: true,
            uncountable: RangeSet::default(),
        };
        loop {
            // A forced refresh takes whole buckets.
            let rows = self.rng.usize(..20) | usize::from(request.force);
            let mut state = self.state(0, NULL);
            let times = state.late_times(self.base(), FIRST..self.watermark());
            state.changes.add(&self.doubts(&times, self.tables.levels.len() > 1));
            self.tables.fetched = times;
            let plan =
                plan_refresh(&self.tables.specs(), &state, &request, &Batches(&self.tables, rows));
            self.tables.watermark = Some(plan.advance.end);
            self.tables.apply(&plan.writes);
            self.tables.late.retain(|(row, _)| plan.late_left.contains(row.time));
            self.tables.old_kinds = None;

            self.dirty = plan.still_dirty;
            self.expiry = plan.expiry.unwrap_or(self.expiry.clone());
            let Some(rest) = plan.rest.filter(|_| is_final || self.rng.bool()) else { break };
            request.window.start = grid.cut_below(rest.start);
        }
    }

    fn add_level(&mut self) {
        let parent = self.tables.levels[self.rng.usize(..self.tables.levels.len())].spec.clone();
        let width = parent.grid().step().mean_width() as i64 * self.rng.i64(1..4);
        let spec = Spec {
            id: self.tables.levels.len() as LevelId,
            time: parent.time.map(|_| Grid::integer(width, 0)),
            keys: parent.keys.iter().filter(|_| self.rng.u8(..4) > 0).cloned().collect(),
            parent: Some(parent.clone().into()),
            ..parent
        };
        let cut = self
            .tables
            .level(parent.id)
            .cut
            .min(self.tables.horizon)
            .map(|cut| spec.grid().cut_above(cut));
        self.tables.levels.push(Level {
            spec: spec.clone(),
            cut,
            stored: Rows::new(),
            expired_states: Rows::new(),
        });
        let nothing = RangeSet::default();
        let mut writer = Writer::new(self.watermark(), &self.expiry, &nothing, &self.tables);
        let reads_source = writer.fill(&spec);
        let writes = writer.writes;
        self.tables.apply(&writes);
        for (row, _) in self.tables.late.clone().into_iter().filter(|_| reads_source) {
            self.invalidate(row.time);
        }
        if reads_source && self.tables.old_kinds.is_some() {
            self.dirty = (FIRST..self.watermark()).into();
        }
    }

    fn expire(&mut self) {
        let end = self.some_time().min(self.now) + 1;
        self.refresh(FIRST..end, end, true);
        let times = RangeSet::from(FIRST..end);
        let after = self.expiry.emptied(&times);
        for spec in self.tables.specs() {
            let (grid, level) = (spec.grid(), self.tables.level(spec.id));
            let (counted, sealed) =
                (times.without(&self.expiry.expired_ranges), after.sealed(&grid));
            let storable = self.tables.marks(spec.id).storable(&grid);
            let open = grid.cover_all(&counted.without(&sealed)).intersection(&storable);
            let leaving = counted.intersection(&open);
            let mut pieces = row_pieces(
                &spec,
                &leaving.into(),
                self.watermark(),
                &RangeSet::default(),
                &self.tables,
            );
            pieces.push(Piece::ExpiredStates(level.spec.id, open.clone().into()));
            self.tables.apply(&[
                Write::ReplaceExpiredStates { level: spec.id, buckets: open, pieces },
                Write::ReplaceExpiredStates { level: spec.id, buckets: sealed, pieces: Vec::new() },
            ]);
        }
        let old: Vec<Row> = self.tables.source.extract_if(.., |row| row.time < end).collect();
        self.expired.extend(self.tables.joined(&old));
        (self.tables.horizon, self.expiry) = (after.horizon, after);
    }

    fn cut(&mut self) {
        let (at, time) = (self.rng.usize(..self.tables.levels.len()), self.some_time());
        let level = &mut self.tables.levels[at];
        level.cut = level.cut.max(Some(level.spec.grid().cut_below(time)));
        for rows in [&mut level.stored, &mut level.expired_states] {
            rows.retain(|key, _| Some(key.0) >= level.cut);
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..40) {
            0..17 => self.insert(),
            17..20 => self.update(),
            20..24 => _ = self.delete(),
            24..26 if self.has_lookups => self.change_lookup(),
            26..34 => {
                let (window, target) = (self.some_span(), self.some_time().max(self.now - 5) + 1);
                self.refresh(window, target, false)
            }
            34..36 if self.tables.levels.len() < 5 => self.add_level(),
            // A rollup that takes no deltas ignores later rows in its history, which the oracle would count.
            36..38 if self.base().takes_deltas => self.expire(),
            38 => self.cut(),
            _ => {}
        }
    }

    fn stale(&self, spec: &Spec, is_indexed: bool) -> Stale {
        Stale::of(spec, self.state(spec.id, self.watermark()), None, is_indexed, &self.tables)
    }

    /// As the view: the stored buckets that are valid, and the others computed.
    fn read(&mut self, spec: &Spec, wanted: &RangeSet) -> Rows {
        let is_indexed = self.rng.bool();
        let stale = self.stale(spec, is_indexed);
        let rows = self.tables.source.iter().map(|row| row.time..row.time + 1);
        let unstored = RangeSet::from_iter(rows).within(self.watermark()..NULL);
        let tail = match unstored.hull() {
            _ if !is_indexed => stale.tail_bounds.clone(),
            hull => stale.tail(spec, &hull.map(|hull| hull.start..NULL).into_iter().collect()),
        };
        let pending = stale.buckets.union(&tail.buckets).intersection(wanted);
        self.tables.fetched = stale.late_within(&pending);
        let doubts = self.doubts(&self.tables.fetched, spec.parent.is_some());
        let stale = stale.with(self.base(), &doubts, is_indexed);
        let mut plan = plan_read(spec, &stale, &pending, &tail, &self.tables);
        plan.pieces.push(Piece::Source(plan.direct.into()));
        let mut rows = merge(spec, self.tables.gather(&plan.pieces));
        for (key, state) in
            self.tables.gather(&[Piece::Stored(spec.id, wanted.without(&pending).into())])
        {
            assert!(rows.insert(key, state).is_none(), "a group is both stored and computed");
        }
        rows
    }

    /// As a routed query, which refuses some buckets.
    fn route(&mut self, spec: &Spec, wanted: &RangeSet) -> Partial {
        let (stale, refused, mut pieces) =
            (self.stale(self.base(), true), self.some_time(), Vec::new());
        let rest = plan_routed(
            spec,
            &stale,
            wanted,
            &RangeSet::default(),
            &self.tables,
            |level, whole| {
                let taken = whole.without(&level.grid().cover(refused..refused + 1).into());
                pieces.push(Piece::Stored(level.id, taken.clone().into()));
                taken
            },
        );
        pieces.push(Piece::Source(rest.union(&wanted.within(self.watermark()..NULL)).into()));
        self.tables.gather(&pieces)
    }

    fn check(&mut self, context: &str) {
        for spec in self.tables.specs() {
            let span = self.some_span();
            let wanted = RangeSet::from(spec.grid().cover(span.clone()));
            let shown = wanted.without(&self.tables.marks(spec.id).cut_off(&spec.grid()).into());
            let mut all = merge(
                &spec,
                [self.expired.clone(), self.tables.joined(&self.tables.source)].concat(),
            );
            all.retain(|key, _| shown.contains(key.0));
            assert_eq!(self.read(&spec, &wanted), all, "the view of level {}, {context}", spec.id);

            let plain = self.tables.gather(&[Piece::Source(RangeSet::from(span.clone()).into())]);
            let routed = self.route(&spec, &span.into());
            assert_eq!(
                merge(&spec, routed),
                merge(&spec, plain),
                "routed to level {}, {context}",
                spec.id
            );
        }
    }
}

#[test]
fn every_plan_gives_the_rows_of_the_query() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let first: u64 = setting("STRATA_SEED", 0);
    for seed in first..first + setting("STRATA_ROUNDS", 400) {
        let mut model = Model::new(seed);
        for step in 0..150 {
            model.step();
            model.check(&format!("seed {seed}, step {step}"));
        }
    }
}
