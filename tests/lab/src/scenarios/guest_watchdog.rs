//! The watchdog, on QEMU's i6300esb, for a disk that no gate can cover.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::scenarios;
use super::takeover::await_release;
use crate::guest::{GuestLab, Stack};
use crate::lab::{Volume, Workload};
use crate::wait::{eventually, seconds, throughout};

scenarios![the_watchdog_resets_a_hung_guest_before_it_is_proof_and_never_a_healthy_one];

const TIMEOUT_SECONDS: u64 = 10;

fn the_watchdog_resets_a_hung_guest_before_it_is_proof_and_never_a_healthy_one() -> Result<()> {
    let timeout = format!("agent.watchdog.timeout={TIMEOUT_SECONDS}s");
    let guests = GuestLab::start(Stack::SharedDisk, &["agent.watchdog.device=/dev/guest-watchdog", &timeout])?;
    let volume = Volume::network(&guests.lab)?;

    guests.on_node("daemon watchdog -F -t 1 /dev/watchdog0; await grep -x active /sys/class/watchdog/*/state")?;
    let writer = guests.start_writer(&volume)?;
    eventually(|| guests.check_exposed(&writer, "another program"))?;
    guests.on_node("killall watchdog")?;
    guests.await_promise(&writer, "Watchdog")?;

    stop_cleanly(&guests, &writer)?;
    hang(&guests, &volume, &writer)
}

fn stop_cleanly(guests: &GuestLab, writer: &Workload) -> Result<()> {
    let reset_mark = guests.guest.reset_mark()?;
    guests.on_node("grep -x active /sys/class/watchdog/watchdog0/state")?;
    guests.signal_agent("TERM")?;
    eventually(|| guests.check_no_coroner_process())?;
    throughout(seconds(2 * TIMEOUT_SECONDS), || {
        ensure!(guests.guest.reset_mark()? == reset_mark, "a clean stop reset the guest");
        Ok(())
    })?;
    guests.await_writes(writer)?;
    guests.let_agent_restart()?;
    eventually(|| guests.lab.check_armed(guests.node()))?;
    guests.await_promise(writer, "Watchdog")
}

fn hang(guests: &GuestLab, volume: &Volume, writer: &Workload) -> Result<()> {
    let reset_mark = guests.guest.reset_mark()?;
    guests.unplug()?;
    guests.signal_agent_and_supervisor("STOP")?;
    let hung = Instant::now();
    guests.wait_for_reset(reset_mark)?;
    let reset = hung.elapsed();
    writer.check_untouched()?;
    await_release(guests, volume, writer, "Watchdog")?;
    println!("    the guest was reset {reset:.1?} after its agent hung; the volume was free at {:.1?}", hung.elapsed());

    let fingerprint = guests.on_server("take_over; fingerprint")?;
    guests.lab.mend_network()?;
    eventually(|| guests.lab.check_back(guests.node()))?;
    ensure!(guests.on_server("fingerprint")? == fingerprint, "stale bytes have landed on the volume");
    guests.on_server("check_consistency").map(drop)
}
