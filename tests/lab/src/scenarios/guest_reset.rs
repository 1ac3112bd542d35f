//! When a guest with a gated volume resets itself, and what it writes back first.

use anyhow::{Context, Result, ensure};

use super::scenarios;
use super::takeover::await_release;
use crate::guest::{GuestLab, Stack};
use crate::lab::{Phase, Volume};
use crate::wait::eventually;

scenarios![
    local_filesystems_are_synced_before_the_reset,
    a_force_deleted_frozen_pod_with_a_gated_volume_causes_a_reset,
];

const LOCAL_CONTENT: &str = "written before the reset";

fn local_filesystems_are_synced_before_the_reset() -> Result<()> {
    let guests = GuestLab::start(Stack::Iscsi, &[])?;
    let volume = Volume::network(&guests.lab)?;
    // Periodic writeback and journal commits are disabled, so only a sync writes to this disk.
    guests.on_node(
        "mkfs.ext4 -q -F /dev/vda; mkdir -p /srv/local; mount -t ext4 -o commit=3600 /dev/vda /srv/local
        echo 0 >/proc/sys/vm/dirty_writeback_centisecs",
    )?;
    let writer = guests.start_writer(&volume)?;
    guests.await_promise(&writer, "Gate")?;
    let reset_mark = guests.guest.reset_mark()?;

    guests.unplug()?;
    await_release(&guests, &volume, &writer, "Gate")?;
    let fingerprint = guests.on_server("take_over; fingerprint")?;
    guests.on_node(&format!("echo {LOCAL_CONTENT} >/srv/local/file"))?;
    guests.lab.mend_network()?;
    guests.wait_for_reset(reset_mark)?;
    guests.guest.await_boot()?;

    let content =
        guests.on_node("mkdir -p /srv/local; mount -t ext4 /dev/vda /srv/local; cat /srv/local/file || true")?;
    ensure!(content == LOCAL_CONTENT, "the local file has `{content}` after the reset, expected `{LOCAL_CONTENT}`");
    ensure!(guests.on_server("fingerprint")? == fingerprint, "the sync wrote stale bytes to the gated volume");
    Ok(())
}

fn a_force_deleted_frozen_pod_with_a_gated_volume_causes_a_reset() -> Result<()> {
    let guests = GuestLab::start(Stack::Iscsi, &[])?;
    let (lab, node) = (&guests.lab, guests.node());
    // No other node can have written to a ReadWriteOnce volume that is still attached, so that would need no reset.
    let writer = guests.start_writer(&Volume::create_network(lab, "network", "ReadWriteMany")?)?;
    guests.await_promise(&writer, "Gate")?;
    let reset_mark = guests.guest.reset_mark()?;

    // After a verdict, freeing the attachment would demand the reset regardless of the deletion.
    lab.prevent_verdict(node)?;
    guests.unplug()?;
    eventually(|| guests.check_frozen(&writer).and(lab.check_phase(node, Phase::Suspect, "AwaitingKubelet")))?;
    lab.api.delete(&format!("{}?gracePeriodSeconds=0", writer.pod.path()))?;
    guests.on_node("grep -E '^(Dirty|Writeback): +[1-9]' /proc/meminfo").context("no page is dirty")?;
    let fingerprint = guests.on_server("take_over; fingerprint")?;
    lab.mend_network()?;
    let reset_check = guests.wait_for_reset(reset_mark);
    ensure!(guests.on_server("fingerprint")? == fingerprint, "stale bytes were written to the volume");
    reset_check?;
    eventually(|| lab.check_back(node))
}
