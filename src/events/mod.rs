//! The entry points for other people's commands: the hooks and the event triggers.

mod code_changes;
mod commands;
mod dependencies;
mod dropping;
mod held_types;
mod ingest;
mod internals;
mod namesakes;
mod triggers;
mod unheard;

pub use commands::on_utility;
