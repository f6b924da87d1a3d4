//! What the planners know of a rollup: its buckets, its keys, and how far it is stored.

use std::rc::Rc;
use strata_time::{Grid, NULL, RangeSet, Span, Tick, Zone};

/// The number of a base or of a level.
pub type LevelId = i32;

/// A base or a level, as the planners see it. Its SQL expressions stay in the extension.
#[derive(Clone)]
pub struct RollupSpec<Z> {
    pub id: LevelId,
    /// The bucket grid. Without one, every row counts as having the time 0.
    pub time: Option<Grid<Z>>,
    /// The names of the group keys besides the bucket. A level has some of its parent's.
    pub keys: Vec<String>,
    /// Whether every aggregate has a state, so that two partial rows of a group can be merged.
    pub is_mergeable: bool,
    /// Whether new rows can be merged into a stored bucket. If not, the bucket is computed again.
    pub takes_deltas: bool,
    /// Whether a new row at a time whose rows have expired is merged into the history. If not, it is ignored.
    pub adds_to_history: bool,
    /// The finer level or base that this level is computed from. `None` for a base.
    pub parent: Option<Rc<Self>>,
}

impl<Z: Zone> RollupSpec<Z> {
    pub fn grid(&self) -> Grid<Z> {
        self.time.unwrap_or_else(|| Grid::integer(1, 0))
    }

    /// This rollup, its parent, and so on down to the base.
    pub fn and_finer(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }

    pub fn base(&self) -> &Self {
        self.and_finer().last().unwrap_or(self)
    }
}

/// The time boundaries that the catalog records for a base or a level.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    /// Before this, a level's buckets are not stored, and are always read live.
    pub first_stored: Option<Tick>,
    /// Rows from here on are not stored yet. `None` until something is stored.
    pub watermark: Option<Tick>,
    /// No raw row at or after this has expired.
    pub horizon: Option<Tick>,
    /// The rollup shows no bucket before this.
    pub cut: Option<Tick>,
}

impl Marks {
    /// The times whose rows have been stored.
    pub fn stored<Z: Zone>(self, grid: &Grid<Z>) -> Span {
        let start = grid.finite().start;
        self.first_stored.unwrap_or(start)..self.watermark.unwrap_or(start)
    }

    /// The buckets that have expired from the rollup itself.
    pub fn cut_off<Z: Zone>(self, grid: &Grid<Z>) -> Span {
        let start = grid.finite().start;
        start..self.cut.unwrap_or(start)
    }

    /// The buckets that the rollup stores once the watermark has passed them.
    pub fn storable<Z: Zone>(self, grid: &Grid<Z>) -> RangeSet {
        (self.stored(grid).start.max(self.cut_off(grid).end)..NULL).into()
    }
}
