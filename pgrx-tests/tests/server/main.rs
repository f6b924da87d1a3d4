//! One binary, so that the tests share a server.

mod buckets;
mod capture;
mod defining;
mod deltas;
mod families;
mod fixtures;
mod golden;
mod known_faults;
mod levels;
mod lookups;
mod manual;
mod mergeable;
mod partitions;
mod races;
mod random;
mod reading;
mod refreshing;
mod refusals;
mod restore;
mod rights;
mod sketches;
mod stacking;
mod status;
mod worker;
