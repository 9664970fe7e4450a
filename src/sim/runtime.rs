//! The paused-time runtime that simulations run on.

/// Runs `future` on one thread in paused time, where waiting takes no real time.
///
/// # Panics
///
/// If it is called from inside another runtime.
pub fn run<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime.expect("a runtime with no I/O driver needs nothing that can fail").block_on(future)
}
