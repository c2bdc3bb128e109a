//! The worker threads.

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};

/// Runs `work` with a pool of `count` threads, or of one for each processor. Rayon's global pool is never used, because
/// it panics if its threads cannot start.
pub fn with_pool<T: Send>(count: Option<NonZeroUsize>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count.map_or(0, Into::into)).build();
    // Rayon's error gives its cause both in its text and as its source, so `context` would print the cause twice.
    pool.map_err(|error| anyhow!("cannot start the worker threads: {error}"))?.install(work)
}
