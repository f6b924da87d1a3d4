//! Creating, changing and removing rollups.

pub mod columns;
pub mod create;
pub mod first_last;
mod indexes;
pub mod level;
pub mod options;
mod redefine;
mod relayout;
pub mod remove;
pub mod renaming;
pub mod state_view;
mod tables;
