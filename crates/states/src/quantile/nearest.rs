//! Adding a batch to a digest without sorting it.
//!
//! Sorting is most of the cost of a t-digest. Once a digest has its shape, nearly every new value would end up in the
//! nearest centroid, so it is added there directly. New values are sorted and compressed only where that would make a
//! centroid too heavy.

use super::scale;
use tdigest::Centroid;

/// The factor by which a centroid may exceed its size limit. A working digest still stays finer than a stored one.
const SLACK: f64 = 2.0;

#[derive(Clone, Copy, Default)]
struct Gain {
    weight: f64,
    /// The weighted sum of the new values' distances from the centroid's mean.
    pull: f64,
}

/// The points halfway between the means, and a table that finds a value's place among them.
struct Borders {
    /// Sorted. The last point is infinity.
    points: Vec<f64>,
    /// The range is cut into slots of equally many floats. This gives the number of points before each slot.
    slots: Vec<u16>,
    first: i64,
    shift: u32,
}

/// An integer that orders as the float does.
#[inline]
fn ordinal(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { -(bits & i64::MAX) } else { bits }
}

impl Borders {
    fn new(centroids: &[Centroid]) -> Self {
        const SLOTS_FOR_EACH_POINT: usize = 8;
        let mut points: Vec<f64> =
            centroids.windows(2).map(|two| two[0].mean().midpoint(two[1].mean())).collect();
        let (first, last) =
            (ordinal(centroids[0].mean()), ordinal(centroids[centroids.len() - 1].mean()));
        let shift = u64::BITS
            - (last.abs_diff(first) / (centroids.len() * SLOTS_FOR_EACH_POINT) as u64)
                .leading_zeros();
        let slot_of = |ordinal: i64| (ordinal.abs_diff(first) >> shift) as usize;
        let mut slots = Vec::new();
        for (before, slot) in points
            .iter()
            .map(|&point| slot_of(ordinal(point)))
            .chain([slot_of(last) + 1])
            .enumerate()
        {
            slots.resize(slot + 1, before as u16);
        }
        points.push(f64::INFINITY);
        Self { points, slots, first, shift }
    }

    /// How many points lie below the value.
    #[inline]
    fn place(&self, value: f64) -> usize {
        let slot = ((ordinal(value).max(self.first).abs_diff(self.first) >> self.shift) as usize)
            .min(self.slots.len() - 2);
        let (from, to) = (usize::from(self.slots[slot]), usize::from(self.slots[slot + 1]));
        match to - from {
            0 | 1 => from + usize::from(self.points[from] < value),
            _ => from + self.points[from..to].partition_point(|&point| point < value),
        }
    }
}

pub(super) struct Nearest<'a> {
    centroids: &'a [Centroid],
    borders: Borders,
    gains: Vec<Gain>,
    /// The least and the greatest new value.
    pub range: (f64, f64),
}

impl<'a> Nearest<'a> {
    /// `centroids` must be sorted and not empty.
    pub fn new(centroids: &'a [Centroid]) -> Self {
        let gains = vec![Gain::default(); centroids.len()];
        Self { centroids, borders: Borders::new(centroids), gains, range: (f64::MAX, f64::MIN) }
    }

    /// Assigns each new value to its nearest centroid, and returns the index of that centroid for each.
    #[inline]
    pub fn offer<T>(&mut self, newcomers: &[T], as_centroid: impl Fn(&T) -> Centroid) -> Vec<u16> {
        let (mut least, mut greatest) = self.range;
        let mut homes = vec![0; newcomers.len()];
        for (newcomer, home) in newcomers.iter().map(as_centroid).zip(&mut homes) {
            let (mean, place) = (newcomer.mean(), self.borders.place(newcomer.mean()));
            let gain = &mut self.gains[place];
            gain.weight += newcomer.weight();
            gain.pull += newcomer.weight() * (mean - self.centroids[place].mean());
            least = if mean < least { mean } else { least };
            greatest = if mean > greatest { mean } else { greatest };
            *home = place as u16;
        }
        self.range = (least, greatest);
        homes
    }

    /// Returns the centroids with their new values added, and flags those that declined them as too heavy for `size`.
    pub fn settle(&self, total: f64, size: usize) -> (Vec<Centroid>, Vec<bool>) {
        let mut before = 0.0;
        let grow = |(centroid, gain): (&Centroid, &Gain)| {
            let weight = centroid.weight() + gain.weight;
            let from_end = f64::min(before, total - before - weight) / total;
            before += weight;
            let limit = SLACK * total * scale::centroid_share(from_end, size);
            let mean = centroid.mean() + gain.pull / weight;
            let (least, greatest) =
                (self.range.0.min(centroid.mean()), self.range.1.max(centroid.mean()));
            match weight <= limit && mean.is_finite() {
                true => (Centroid::new(mean.clamp(least, greatest), weight), false),
                false => (*centroid, true),
            }
        };
        self.centroids.iter().zip(&self.gains).map(grow).unzip()
    }
}

/// Returns the new values whose centroid declined them.
pub(super) fn left_over<T: Copy>(
    newcomers: &[T],
    homes: &[u16],
    declined: &[bool],
) -> impl Iterator<Item = T> {
    newcomers
        .iter()
        .zip(homes)
        .filter(|&(_, &home)| declined[usize::from(home)])
        .map(|(&item, _)| item)
}
