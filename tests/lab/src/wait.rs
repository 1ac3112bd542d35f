//! Checks that are repeated over time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const POLL_EVERY: Duration = Duration::from_millis(150);

/// How long to wait for something whose speed is not under test. Only a failure ever waits this long.
pub const PATIENCE: Duration = seconds(120);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Repeats `check` until it passes, and fails with its last complaint once `limit` is over.
pub fn within<T>(limit: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < limit => sleep(POLL_EVERY),
            outcome => return outcome.with_context(|| format!("after {limit:.0?}")),
        }
    }
}

pub fn eventually<T>(check: impl FnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, check)
}

/// Waits until `condition` passes, and fails as soon as `invariant` does.
pub fn wait_with_invariant<T>(
    mut invariant: impl FnMut() -> Result<()>,
    mut condition: impl FnMut() -> Result<T>,
) -> Result<T> {
    eventually(|| match invariant() {
        Ok(()) => condition().map(Ok),
        Err(violation) => Ok(Err(violation)),
    })?
}

/// Repeats `check` for `span`, and fails as soon as it does.
pub fn throughout(span: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < span {
        check().with_context(|| format!("{:.1?} into {span:.0?}", start.elapsed()))?;
        sleep(3 * POLL_EVERY);
    }
    check()
}
