//! Seeing how rollups are doing.

mod figures;
pub mod history;
mod verify;
