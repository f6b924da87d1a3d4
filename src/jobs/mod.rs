//! Scheduled work: a launcher for the server, and a short-lived worker for each database that is due.

pub mod action;
mod job;
mod launcher;
mod reclaim;
mod run;
mod step;

pub use job::{merge, window};

use crate::pg::{activity, background};

pub fn preload() {
    background::preload("pg_strata launcher", "strata_launcher_main");
    activity::preload();
}
