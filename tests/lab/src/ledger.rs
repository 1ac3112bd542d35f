//! What writers leave on the shared disk, and the two promises that are checked against it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub const WRITE_EVERY: Duration = Duration::from_millis(50);

/// A longer gap is a pause. A busy machine delays a write by far less, and a wrongful freeze lasts as long as the
/// fault that caused it.
const LONGEST_GAP: Duration = Duration::from_millis(1500);

/// The time on the one monotonic clock that all the lab's nodes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock").into()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The writing pod's UID.
    pub pod: String,
    pub node: String,
    pub at: Duration,
}

/// Every write by every copy of one workload, in the order in which they reached the disk.
pub struct Ledger {
    entries: Vec<Entry>,
    read_at: Duration,
}

impl Ledger {
    pub fn read(path: &Path) -> Result<Self> {
        let read_at = now();
        let text = fs::read_to_string(path).with_context(|| format!("nothing has written {}", path.display()))?;
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        Ok(Self { entries: whole_lines.map(serde_json::from_str).collect::<Result<_, _>>()?, read_at })
    }

    /// Each unbroken run of writes by one copy.
    pub fn turns(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunk_by(|one, next| one.pod == next.pod)
    }

    /// The latest entry, if it is fresh.
    pub fn current_writer(&self) -> Result<&Entry> {
        let last = self.entries.last().context("nothing is written yet")?;
        let age = self.read_at.saturating_sub(last.at);
        ensure!(age <= LONGEST_GAP, "the writer on {} has been still for {age:.1?}", last.node);
        Ok(last)
    }

    /// Every write by a copy after the first write of a later copy.
    fn list_stale_writes(&self) -> Vec<&Entry> {
        let (mut seen, mut newest_pod) = (HashSet::new(), None);
        let is_stale = |entry: &&Entry| {
            if seen.insert(entry.pod.clone()) {
                newest_pod = Some(entry.pod.clone());
            }
            newest_pod.as_ref() != Some(&entry.pod)
        };
        self.entries.iter().filter(is_stale).collect()
    }

    pub fn check_never_twice(&self) -> Result<()> {
        let stale_writes = self.list_stale_writes();
        let Some(Entry { pod, node, .. }) = stale_writes.first() else { return Ok(()) };
        bail!("two writers: pod {pod} on {node} wrote after its replacement had; stale writes: {}", stale_writes.len())
    }

    /// One copy has written from the start until now, without a gap.
    pub fn check_never_paused(&self) -> Result<()> {
        ensure!(self.turns().count() == 1, "the writer was replaced");
        for pair in self.entries.windows(2) {
            let gap = pair[1].at.saturating_sub(pair[0].at);
            ensure!(gap <= LONGEST_GAP, "the writer on {} paused for {gap:.1?}", pair[0].node);
        }
        self.current_writer().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(writes: &[(&str, u64)], read_at: u64) -> Ledger {
        let entry = |&(pod, at): &(&str, u64)| Entry { pod: pod.into(), node: "n".into(), at: Duration::from_secs(at) };
        Ledger { entries: writes.iter().map(entry).collect(), read_at: Duration::from_secs(read_at) }
    }

    #[test]
    fn a_handover_is_one_writer_but_not_an_unbroken_run() {
        let ledger = ledger(&[("old", 0), ("old", 1), ("new", 2)], 2);
        assert!(ledger.check_never_twice().is_ok());
        assert!(ledger.check_never_paused().is_err());
    }

    #[test]
    fn a_single_late_write_by_the_old_copy_is_two_writers() {
        assert!(ledger(&[("old", 0), ("new", 1), ("old", 2), ("new", 3)], 3).check_never_twice().is_err());
    }

    #[test]
    fn a_gap_in_the_middle_or_at_the_end_is_a_pause() {
        assert!(ledger(&[("only", 0), ("only", 1)], 2).check_never_paused().is_ok());
        assert!(ledger(&[("only", 0), ("only", 2)], 2).check_never_paused().is_err());
        assert!(ledger(&[("only", 0), ("only", 1)], 3).check_never_paused().is_err());
    }
}
