//! One round of the gate's thread: bring the kernel in line with the directive, and say what is then in force.

use std::{collections::BTreeSet, net::SocketAddr, path::Path, sync::Arc, thread, time::Duration};

use coroner_link::now;
use coroner_protocol::{Directive, Moment};

use super::{
    firewall::Firewall,
    machine::Machine,
    plan::{Needs, Protection, Stance},
    watchdog::Watchdog,
};
use crate::volumes::{Kernel, Layout, sync_ungated_filesystems};

/// How soon to try again on a kernel that refused nftables.
const RETRY: Duration = Duration::from_secs(10);
/// How long the local filesystems may take to write their dirty pages before a reset.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for the log to leave the process before a reset.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Keeper {
    firewall: Option<Firewall>,
    next_try: Moment,
    gate: Option<Result<(), String>>,
    watchdog: Watchdog,
    watchdog_failure: Option<String>,
    needs: Needs,
    has_tried_reset: bool,
}

impl Keeper {
    pub fn new(watchdog: Watchdog) -> Self {
        let mut needs = Needs::default();
        if watchdog.is_counting() {
            needs.add_watchdog(now());
        }
        let (next_try, has_tried_reset) = (Moment::BOOT, false);
        Self { firewall: None, next_try, gate: None, watchdog, watchdog_failure: None, needs, has_tried_reset }
    }

    pub fn keep(&mut self, directive: &Directive, layout: Arc<Layout>) -> Protection {
        let started = now();
        let stance = Stance::of(directive, started);
        self.connect(started);
        let lease = directive.get_lease().unwrap_or_default();
        self.needs.update(&layout, directive, lease, self.gate == Some(Ok(())), started);
        // It goes first, because nftables can make us wait.
        self.keep_watchdog(stance);
        let gated = self.keep_gate(stance);
        if stance == Stance::Abandoned {
            self.reset_if_gated();
        }
        let inspected = self.watchdog.inspect().map(|usable| usable.map_err(|why| why.to_string()));
        Protection {
            gate: self.gate.clone(),
            watchdog: inspected.map(|usable| self.watchdog_failure.clone().map_or(usable, Err)),
            guarded: layout.volumes.keys().filter(|pod| directive.guards(pod)).cloned().collect(),
            gated,
            is_watchdog_running: self.watchdog.timeout().is_some(),
            is_abandoned: stance == Stance::Abandoned,
            read: started,
            layout,
        }
    }

    fn connect(&mut self, now: Moment) {
        if self.firewall.is_none() && now >= self.next_try {
            self.next_try = now + RETRY;
            let outcome = Firewall::take_over().map(|firewall| {
                self.needs.add_targets(firewall.targets(), now);
                self.firewall = Some(firewall);
            });
            self.note(outcome);
        }
    }

    fn keep_watchdog(&mut self, stance: Stance) {
        let outcome = match stance {
            Stance::Leave | Stance::Abandoned => Ok(()),
            Stance::Until(deadline) if self.needs.has_watchdog() => self.watchdog.feed(deadline),
            Stance::Until(deadline) if now() >= deadline => Ok(()),
            Stance::Until(_) | Stance::Off => self.watchdog.stop(),
        };
        let failure = outcome.err().map(|error| error.to_string());
        if let Some(error) = failure.as_ref().filter(|_| failure != self.watchdog_failure) {
            tracing::error!(error, "the watchdog covers nothing");
        }
        self.watchdog_failure = failure;
    }

    /// Returns the targets that were read back.
    fn keep_gate(&mut self, stance: Stance) -> BTreeSet<SocketAddr> {
        let Some(firewall) = &mut self.firewall else { return BTreeSet::new() };
        let before = firewall.targets();
        let (targets, deadline) = match stance {
            Stance::Leave => return BTreeSet::new(),
            Stance::Off => (BTreeSet::new(), Moment::NEVER),
            Stance::Until(deadline) => (self.needs.targets(), deadline),
            Stance::Abandoned => (before.clone(), Moment::BOOT),
        };
        if targets != before {
            tracing::info!(?targets, "the gate's targets changed");
        }
        let outcome = firewall.keep(&targets, deadline);
        if self.note(outcome) { targets } else { BTreeSet::new() }
    }

    fn note(&mut self, outcome: std::io::Result<()>) -> bool {
        let gate = outcome.map_err(|error| format!("nftables does not work: {error}"));
        if let Some(error) = gate.as_ref().err().filter(|_| self.gate.as_ref() != Some(&gate)) {
            tracing::error!(error, "the gate covers nothing");
        }
        self.gate.insert(gate).is_ok()
    }

    /// What the kernel holds behind the gate can be neither written nor dropped while it runs.
    fn reset_if_gated(&mut self) {
        let gated = self.firewall.as_ref().map(Firewall::targets).unwrap_or_default();
        if !gated.is_empty() && !std::mem::replace(&mut self.has_tried_reset, true) {
            let outcome = Machine::claim().and_then(|machine| {
                tracing::error!(
                    "this node's volumes have moved to others, so it syncs its other filesystems and resets"
                );
                if let Err(error) = sync_ungated_filesystems(&Kernel::under(Path::new("/")), &gated, SYNC_TIMEOUT) {
                    tracing::error!(error = format!("{error:#}"), "the reset may lose local writes");
                }
                thread::sleep(LAST_WORDS);
                machine.reset()
            });
            if let Err(error) = outcome {
                tracing::error!(error = format!("{error:#}"), "the gate stays shut until the node is rebooted");
            }
        }
    }
}
