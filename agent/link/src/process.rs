//! What a long-running process needs from its operating system.

use std::{io, time::Duration};

use coroner_protocol::Moment;
use nix::time::{ClockId, clock_gettime};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, prelude::*};

/// The boot-time clock, which keeps counting while the machine is suspended.
pub fn now() -> Moment {
    Moment::BOOT + Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has a boot-time clock"))
}

/// Logs JSON to standard output until the guard is dropped. If the reader stalls, lines are lost, not heartbeats.
pub fn start_logging() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(1024).finish(io::stdout());
    // Libraries log each failed request, and we log each failure once ourselves.
    let ours = Targets::new().with_target("coroner", Level::INFO);
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(writer).finish().with(ours).init();
    guard
}

/// A runtime with a thread of its own, for work that must not delay or be delayed by the rest.
pub fn single_thread_runtime(name: &str) -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()
}

/// Starts catching SIGTERM and SIGINT, and returns a future for the first to arrive.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
