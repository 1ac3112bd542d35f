//! A volume is taken over from a guest that is cut off with dirty pages, and not one stale byte lands on it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};

use super::scenarios;
use crate::cluster::{Fault, KUBELET_PORT};
use crate::guest::{GuestLab, Stack};
use crate::lab::{DEAD_TAINT, OUT_OF_SERVICE_TAINT, Phase, Volume, Workload};
use crate::wait::{eventually, seconds, throughout};

scenarios![an_iscsi_volume_is_taken_over_from_a_guest_and_no_stale_byte_lands];

const STALE: &str = "stale bytes have landed on the volume";

fn an_iscsi_volume_is_taken_over_from_a_guest_and_no_stale_byte_lands() -> Result<()> {
    let guests = GuestLab::start(Stack::Iscsi, &[])?;
    take_over(&guests, &Volume::network(&guests.lab)?, Agent::Lives)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Agent {
    Lives,
    /// With its supervisor at the moment of the cut, so that nothing is frozen and the gate must shut by itself.
    Killed,
}

pub(super) fn take_over(guests: &GuestLab, volume: &Volume, agent: Agent) -> Result<()> {
    let takeover = Takeover::after_a_cut(guests, volume, agent)?;
    takeover.reconnect_storage()?;
    guests.lab.mend_network()?;
    if agent == Agent::Killed {
        takeover.let_the_kubelet_clean_up()?;
        guests.let_agent_restart()?;
    }
    takeover.await_reset_and_return()
}

/// The control: the same story, but with the gate removed by hand. It leaves the lab of no further use.
pub(super) fn take_over_without_the_gate(guests: &GuestLab, volume: &Volume, agent: Agent) -> Result<()> {
    let takeover = Takeover::after_a_cut(guests, volume, agent)?;
    if agent == Agent::Lives {
        guests.signal_agent_and_supervisor("KILL")?;
    }
    eventually(|| guests.check_no_coroner_process())?;
    guests.on_node("nft flush ruleset")?;
    let Err(failure) = takeover.reconnect_storage() else { bail!("it passes without the gate, so it proves nothing") };
    ensure!(format!("{failure:#}").contains(STALE), "it failed for another reason: {failure:#}");
    println!("    without the gate: {failure:#}");
    Ok(())
}

/// A volume that the guest still holds dirty pages for, and that another machine has written since.
struct Takeover<'a> {
    guests: &'a GuestLab,
    pod: String,
    fingerprint: String,
    cut: Instant,
    boot: String,
    reset_mark: u64,
}

impl<'a> Takeover<'a> {
    fn after_a_cut(guests: &'a GuestLab, volume: &Volume<'a>, agent: Agent) -> Result<Self> {
        let writer = guests.start_writer(volume)?;
        guests.await_promise(&writer, "Gate")?;
        let (boot, reset_mark) = (guests.guest.await_boot()?, guests.guest.reset_mark()?);

        let cut = Instant::now();
        guests.unplug()?;
        if agent == Agent::Killed {
            guests.signal_agent_and_supervisor("KILL")?;
        }
        await_release(guests, volume, &writer, "Gate")?;
        println!("    agent {agent:?}: the volume was free {:.1?} after the cut", cut.elapsed());
        ensure!(guests.check_frozen(&writer).is_ok() == (agent == Agent::Lives), "the freeze is not as it should be");

        guests.on_node("grep -E '^(Dirty|Writeback): +[1-9]' /proc/meminfo").context("no page is dirty")?;
        guests.on_node("sync >/dev/null 2>&1 &")?;
        guests.on_server("take_over; check_consistency")?;
        let (pod, fingerprint) = (writer.pod.metadata.uid, guests.on_server("fingerprint")?);
        Ok(Self { guests, pod, fingerprint, cut, boot, reset_mark })
    }

    fn check_unchanged(&self) -> Result<()> {
        ensure!(self.guests.on_server("fingerprint")? == self.fingerprint, STALE);
        Ok(())
    }

    /// Mends the cable for all but Coroner and the kubelet, or a prompt reset would hide a gate that leaks.
    fn reconnect_storage(&self) -> Result<()> {
        let (lab, node) = (&self.guests.lab, self.guests.node());
        lab.replace_faults(&[Fault::PortsBlocked(node, &[AGGREGATOR_PORT, AGENT_PORT, KUBELET_PORT])])?;
        // A client that doubles its wait each time tries again within about as long as it has been trying.
        self.hold_for(self.cut.elapsed() + seconds(5))
    }

    /// The kubelet kills the pod and unmounts its volume. With no agent, nothing resets the machine.
    fn let_the_kubelet_clean_up(&self) -> Result<()> {
        eventually(|| self.guests.lab.check_phase(self.guests.node(), Phase::Returning, "RebootNeeded"))?;
        self.guests.on_node(&format!("await test -e /run/{}.ending", self.pod))?;
        self.hold_for(seconds(5))
    }

    /// The old boot runs on, tainted, and nothing of it reaches the volume.
    fn hold_for(&self, span: Duration) -> Result<()> {
        throughout(span, || {
            self.check_unchanged()?;
            ensure!(self.guests.guest.reset_mark()? == self.reset_mark, "the guest was reset before it was told");
            self.check_tainted()?;
            std::thread::sleep(seconds(2));
            Ok(())
        })
    }

    fn check_tainted(&self) -> Result<()> {
        let (lab, node) = (&self.guests.lab, self.guests.node());
        lab.check_tainted(node, DEAD_TAINT).and(lab.check_tainted(node, OUT_OF_SERVICE_TAINT))
    }

    fn await_reset_and_return(&self) -> Result<()> {
        let (GuestLab { lab, guest, .. }, healed) = (self.guests, Instant::now());
        self.guests.wait_for_reset(self.reset_mark)?;
        println!("    the guest reset itself after {:.1?}", healed.elapsed());
        // It is seconds yet until the next boot can be heard from.
        self.check_tainted().context("a taint came off before the reset")?;
        let untainted = eventually(|| {
            let object = lab.object(&guest.node)?;
            ensure!(!object.has_taint(DEAD_TAINT) || !object.has_taint(OUT_OF_SERVICE_TAINT), "it is still tainted");
            Ok(object)
        })?;
        ensure!(untainted.status.node_info.boot_id != self.boot, "a taint came off before the new boot ID");
        eventually(|| lab.check_back(&guest.node))?;
        self.check_unchanged()?;
        self.guests.on_server("check_consistency").map(drop)
    }
}

/// Waits until the pod is gone, on the strength of this proof, and its volume is detached.
pub(super) fn await_release(guests: &GuestLab, volume: &Volume, writer: &Workload, proof: &str) -> Result<()> {
    eventually(|| {
        writer.check_released()?;
        ensure!(volume.attachment(guests.node())?.is_none(), "the volume is still attached");
        Ok(())
    })?;
    let view = guests.view()?;
    let mut released = view["incident"]["released"].as_array().into_iter().flatten();
    let pod = released.find(|pod| pod["uid"] == writer.pod.metadata.uid).context("Coroner did not release the pod")?;
    ensure!(pod["proof"] == proof, "the pod was released as {pod}, not by {proof}");
    Ok(())
}
