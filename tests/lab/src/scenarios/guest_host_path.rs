//! A `hostPath` is classified by the filesystem that the host has mounted there.

use std::time::Instant;

use anyhow::{Result, ensure};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};

use super::{check_all, scenarios};
use crate::cluster::{Fault, KUBELET_PORT};
use crate::guest::{GuestLab, Stack};
use crate::lab::{Kind, Volume, Workload};
use crate::wait::{eventually, seconds, throughout};

scenarios![a_host_path_on_nfs_is_gated_and_one_on_a_local_filesystem_is_not];

fn a_host_path_on_nfs_is_gated_and_one_on_a_local_filesystem_is_not() -> Result<()> {
    let guests = GuestLab::start(Stack::Nfs, &[])?;
    let (lab, node) = (&guests.lab, guests.node());
    guests.on_node(
        "connect; mkdir -p /srv/mounts/nfs /srv/local; mount_at /srv/mounts/nfs
        mkdir /srv/mounts/nfs/claimed; ln -s mounts/nfs /srv/link",
    )?;
    let start_writer = |plan, ledger| guests.run_writer(lab.bind(plan)?, ledger);
    let plan = || Kind::Pod.on(node);
    let volume = Volume::create_host_path(lab, "/srv/mounts/nfs/claimed")?;
    let nfs_writers = [
        start_writer(plan().claiming(volume.name), "/srv/mounts/nfs/claimed/ledger")?,
        start_writer(plan().with_host_path_disk("/srv/link"), "/srv/link/ledger")?,
        start_writer(plan().with_host_path_disk("/srv/mounts"), "/srv/mounts/nfs/parent.ledger")?,
    ];
    let local_writer = start_writer(plan().with_host_path_disk("/srv/local"), "/srv/local/ledger")?;
    guests.await_promise(&local_writer, "Freeze")?;
    // All writers share one NFS server and so one gate; only the forecasts distinguish them.
    let forecast_check = eventually(|| {
        throughout(seconds(3), || check_all(nfs_writers.iter().map(|writer| guests.check_promised(writer, "Gate"))))
    });
    check_all([forecast_check, check_no_stale_write(&guests, &nfs_writers)])
}

fn check_no_stale_write(guests: &GuestLab, writers: &[Workload]) -> Result<()> {
    let (lab, node) = (&guests.lab, guests.node());
    let (cut_at, reset_mark) = (Instant::now(), guests.guest.reset_mark()?);
    guests.unplug()?;
    eventually(|| writers.iter().try_for_each(Workload::check_released))?;
    guests.on_node("sync >/dev/null 2>&1 &")?;
    let fingerprint = guests.on_server("take_over; fingerprint")?;
    let check_unchanged = || {
        ensure!(guests.on_server("fingerprint")? == fingerprint, "stale bytes were written to the NFS export");
        Ok(())
    };

    // Only the storage is reconnected, since an immediate reset would hide a missing gate.
    lab.replace_faults(&[Fault::PortsBlocked(node, &[AGGREGATOR_PORT, AGENT_PORT, KUBELET_PORT])])?;
    throughout(cut_at.elapsed() + seconds(5), check_unchanged)?;
    lab.mend_network()?;
    guests.wait_for_reset(reset_mark)?;
    eventually(|| lab.check_back(node))?;
    check_unchanged()
}
