//! Runs the simulator over a range of seeds.

use std::{
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Instant,
};

use clap::Parser;
use coroner_sim::simulator::{self, Options, Tally};

const REPORT_EVERY: u64 = 50_000;

/// Checks Coroner's promises on simulated clusters, and prints each seed that breaks one.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// Print the faults, the writes and the fate of each pod.
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let Arguments { seeds, first_seed, threads, trace } = Arguments::parse();
    let (started, next, failures) = (Instant::now(), AtomicU64::new(0), AtomicU64::new(0));
    let passed = Mutex::new(Tally::default());
    let report = || {
        let (tally, failures) = (*passed.lock().expect("no thread panics with it"), failures.load(Ordering::Relaxed));
        println!("{} passed and {failures} failed in {:.0?}: {tally:?}", tally.runs, started.elapsed());
    };
    let work = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < seeds
        {
            if index > 0 && index % REPORT_EVERY == 0 {
                report();
            }
            match simulator::run(first_seed.wrapping_add(index), Options { trace, sabotage: None }) {
                Ok(tally) => *passed.lock().expect("no thread panics with it") += tally,
                Err(failure) => {
                    failures.fetch_add(1, Ordering::Relaxed);
                    println!("{failure}");
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    report();
    if failures.into_inner() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
