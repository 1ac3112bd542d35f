mod kernel;
mod plan;

use std::time::Duration;

use coroner_protocol::{Epoch, Guard, Moment, Orders, Terms, Witnesses};

const LEASE: Duration = Duration::from_secs(5);

/// Gives `guard` new terms that answer a heartbeat sent `now`.
fn order(guard: &mut Guard, armed: bool, is_abandoned: bool, now: Moment) {
    let epoch = guard.lease.terms().map_or(Epoch(1), |terms| terms.epoch.next());
    let terms = Terms { epoch, boot: "boot".into(), stamp: now, armed, witnesses: Witnesses::default(), lease: LEASE };
    guard.obey(&Orders { abandoned: is_abandoned.then(|| "boot".into()), ..terms.into() }, now);
}

fn guard() -> Guard {
    Guard::new("node".into(), "boot".into())
}

fn armed(now: Moment) -> Guard {
    let mut guard = guard();
    order(&mut guard, true, false, now);
    guard
}
