//! Creating, changing and removing rollups.

mod carrying;
pub mod columns;
pub mod costs;
pub mod create;
pub mod first_last;
pub mod following;
pub mod importing;
pub mod indexes;
pub mod level;
pub mod options;
pub mod outer;
mod rebuilding;
mod redefine;
mod relayout;
pub mod remove;
pub mod renaming;
pub mod replace;
pub mod state_view;
mod tables;
pub mod truncate;
