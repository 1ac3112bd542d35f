//! What processes cost.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::lab::Lab;
use crate::wait::seconds;

pub const WINDOW: Duration = seconds(20);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub millicores: f64,
    pub resident_mib: f64,
    /// The proportional set size (PSS), which divides each shared page among the processes that map it.
    pub proportional_mib: f64,
}

/// Watches all of `processes` for the same [`WINDOW`].
pub fn usage<const N: usize>(processes: [Pid; N]) -> Result<[Usage; N]> {
    let cpu_time = |process| anyhow::Ok(Duration::from(clock_getcpuclockid(process)?.now()?));
    let (start, before) = (Instant::now(), processes.map(cpu_time));
    thread::sleep(WINDOW);
    let mut all = [Usage::default(); N];
    for ((usage, process), before) in all.iter_mut().zip(processes).zip(before) {
        usage.millicores = 1000.0 * (cpu_time(process)? - before?).div_duration_f64(start.elapsed());
        usage.resident_mib = resident_mib(process)?;
        usage.proportional_mib = mebibytes(process, "smaps_rollup", "Pss:")?;
    }
    Ok(all)
}

pub fn resident_mib(process: Pid) -> Result<f64> {
    mebibytes(process, "status", "VmRSS:")
}

/// The most that the process has ever had resident.
pub fn peak_mib(process: Pid) -> Result<f64> {
    mebibytes(process, "status", "VmHWM:")
}

fn mebibytes(process: Pid, file_name: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file_name}"))?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kibibytes.with_context(|| format!("/proc/{process}/{file_name} has no {field}"))?.parse::<f64>()? / 1024.0)
}

pub fn leading_process(lab: &Lab) -> Result<Pid> {
    lab.host_of(&lab.leader()?)?.process("coroner")
}
