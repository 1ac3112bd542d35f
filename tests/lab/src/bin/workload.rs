//! The one program of the lab's pods.
//!
//! It handles no signal, so as a container's first process it ignores SIGTERM and runs to the end of its grace
//! period: the worst case for a promise that it has stopped.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::Result;
use clap::{Parser, Subcommand};
use coroner_lab::ledger::{self, Entry};

#[derive(Parser)]
struct Arguments {
    /// Without one it sleeps, which also makes it the pause container.
    #[command(subcommand)]
    job: Option<Job>,
}

#[derive(Subcommand)]
enum Job {
    /// Append to a ledger for ever.
    Write { ledger: PathBuf, pod: String, node: String },
    /// Keep every core busy for a while.
    Spin { seconds: u64 },
}

fn main() -> Result<()> {
    match Arguments::parse().job {
        Some(Job::Write { ledger, pod, node }) => write(&ledger, &pod, &node),
        Some(Job::Spin { seconds }) => spin(Instant::now() + Duration::from_secs(seconds)),
        None => loop {
            thread::park();
        },
    }
}

fn write(ledger: &Path, pod: &str, node: &str) -> Result<()> {
    let mut ledger = File::options().create(true).append(true).open(ledger)?;
    loop {
        let entry = Entry { pod: pod.into(), node: node.into(), at: ledger::now() };
        // One write per line, so that two writers' lines cannot mix.
        ledger.write_all(format!("{}\n", serde_json::to_string(&entry)?).as_bytes())?;
        thread::sleep(ledger::WRITE_EVERY);
    }
}

fn spin(end: Instant) -> Result<()> {
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        for _ in 0..2 * cores {
            scope.spawn(|| {
                while Instant::now() < end {
                    hint::spin_loop();
                }
            });
        }
    });
    Ok(())
}
