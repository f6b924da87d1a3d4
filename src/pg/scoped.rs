//! State of the backend that lasts for one call, however that ends.

use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `work` with `value` in the variable, and then puts back what was there.
pub fn with<T: 'static, R>(
    variable: &'static LocalKey<Cell<T>>,
    value: T,
    work: impl FnOnce() -> R,
) -> R {
    struct Restore<T: 'static>(&'static LocalKey<Cell<T>>, Option<T>);
    impl<T> Drop for Restore<T> {
        fn drop(&mut self) {
            self.1.take().into_iter().for_each(|outer| self.0.set(outer));
        }
    }
    let _restore = Restore(variable, Some(variable.replace(value)));
    work()
}
