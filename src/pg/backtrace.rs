//! Keeping Rust's backtraces out of errors.

/// pgrx captures a backtrace for each guard that an error crosses if `RUST_BACKTRACE` is set, which is
/// slow, cannot be cancelled, and ends up in the error's detail. Each library has its own copy of
/// `std`, which reads the environment at its first capture only, so other extensions keep theirs.
pub fn disable() {
    const VARIABLE: &str = "RUST_LIB_BACKTRACE";
    let given = std::env::var_os(VARIABLE);
    // SAFETY: a server process has one thread, so nothing reads the environment meanwhile.
    unsafe {
        std::env::set_var(VARIABLE, "0");
        drop(std::backtrace::Backtrace::capture());
        match given {
            Some(value) => std::env::set_var(VARIABLE, value),
            None => std::env::remove_var(VARIABLE),
        }
    }
}
