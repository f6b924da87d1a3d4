//! The scale function, which limits a centroid's weight at each rank, and compression to that limit.
//!
//! The `tdigest` crate spaces centroids by a square, which at size 100 leaves two of them beyond p99.9. The fourth
//! power used here leaves ten.

use tdigest::Centroid;

/// The share of the rows that lies in the first `index` of `size` centroids.
fn share_before(index: usize, size: usize) -> f64 {
    let share_at_end = |count: usize| (2.0 * count as f64 / size as f64).powi(4) / 2.0;
    if 2 * index <= size { share_at_end(index) } else { 1.0 - share_at_end(size - index) }
}

/// The share of the rows in one centroid, when the share `from_end` lies between it and the nearer end.
pub(super) fn centroid_share(from_end: f64, size: usize) -> f64 {
    let root = (2.0 * from_end).sqrt();
    4.0 * root * root.sqrt() / size as f64
}

/// Merges neighbouring centroids until there are at most `size`. They must be sorted, and stay so.
pub(super) fn compress(centroids: &mut Vec<Centroid>, size: usize) {
    if centroids.len() <= size {
        return;
    }
    let total: f64 = centroids.iter().map(Centroid::weight).sum();
    let (mut start, mut passed, mut kept) = (0, 0.0, 0);
    while start < centroids.len() {
        let (mut end, boundary) = (start + 1, total * share_before(kept + 1, size));
        passed += centroids[start].weight();
        while let Some(next) = centroids
            .get(end)
            .filter(|next| passed + next.weight() / 2.0 <= boundary || kept + 1 == size)
        {
            passed += next.weight();
            end += 1;
        }
        centroids[kept] = joined(&centroids[start..end]);
        (start, kept) = (end, kept + 1);
    }
    centroids.truncate(kept);
}

fn joined(run: &[Centroid]) -> Centroid {
    let (least, greatest) = (run[0].mean(), run[run.len() - 1].mean());
    let weight: f64 = run.iter().map(Centroid::weight).sum();
    // Offsets from the midpoint lose no precision for close values, and cannot overflow for distant ones.
    let (middle, share) = (least.midpoint(greatest), weight.recip());
    let offset: f64 = run.iter().map(|part| (part.mean() - middle) * (part.weight() * share)).sum();
    Centroid::new((middle + offset).clamp(least, greatest), weight)
}
