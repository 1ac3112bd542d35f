//! Obeying the orders that an uninstalled Coroner left for this node, once its agent has gone.

use anyhow::{Context, ensure};
use coroner_link::now;
use coroner_protocol::{Guard, Orders};

use crate::{cgroups::Kubepods, options::Host, state::StateDir, thaw};

pub fn stand_down(host: &Host, orders: &str) -> anyhow::Result<()> {
    let orders: Orders = serde_json::from_str(orders).context("the orders cannot be read")?;
    ensure!(!orders.terms.armed, "these orders arm the node, and no agent is left to keep them");
    let dir = StateDir::new(&host.state_dir);
    let load_state = || {
        let state = dir.load().context("the agent's state cannot be read; reboot the node")?;
        anyhow::Ok(state.filter(|state| are_current(&orders, &state.guard)))
    };
    // A supervisor exits for whoever asks for the lock, and that of a later installation must not.
    let lock = dir.open_lock()?;
    let has_lock = load_state()?.is_some() && {
        println!("Waiting until no agent runs here.");
        dir.acquire_lock_while(&lock, || load_state().is_ok_and(|state| state.is_some()))?
    };
    let Some(mut state) = load_state()?.filter(|_| has_lock) else {
        println!("There is nothing to do: the node has rebooted, or has had newer orders.");
        return Ok(());
    };
    state.guard.obey(&orders, now());
    dir.save(&state).context("cannot save the agent's state")?;
    thaw::undo_fence(&dir, &Kubepods::all(&host.cgroup_root)?, &state.guard.directive())
}

/// Newer terms come from a later installation, which may be counting on a freeze.
fn are_current(orders: &Orders, guard: &Guard) -> bool {
    guard.lease.terms().is_some_and(|terms| terms.boot == orders.terms.boot && terms.epoch <= orders.terms.epoch)
}

#[cfg(test)]
mod tests {
    use coroner_protocol::{Epoch, Terms};

    use super::*;

    #[test]
    fn only_orders_for_this_boot_that_nothing_has_overtaken_are_obeyed() {
        let guard: Guard = serde_json::from_str(include_str!("../protocol/tests/fixtures/guard.json")).unwrap();
        let terms = Terms { armed: false, ..guard.lease.terms().unwrap().clone() };
        let obeys = |terms: Terms| are_current(&terms.into(), &guard);
        assert!(obeys(Terms { epoch: terms.epoch.next(), ..terms.clone() }));
        assert!(!obeys(Terms { epoch: Epoch(terms.epoch.0 - 1), ..terms.clone() }));
        assert!(!obeys(Terms { boot: "earlier".into(), ..terms }));
    }
}
