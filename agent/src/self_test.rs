//! Showing, on a process of our own, that this node's pods can be frozen and killed.

use std::{
    io::{self, Read},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use coroner_protocol::PodUid;
use nix::unistd::Pid;

use crate::cgroups::{Cgroup, Kubepods};

pub fn run(kubepods: &Kubepods, own_pod: &PodUid) -> io::Result<()> {
    let cgroup = kubepods.pod(own_pod)?.create_child("coroner-self-test")?;
    cgroup.set_frozen(false)?;
    let mut child = Command::new("/proc/self/exe").arg("idle").stdin(Stdio::piped()).spawn()?;
    let outcome = freeze_and_kill(&cgroup, &mut child);
    _ = cgroup.set_frozen(false);
    _ = child.kill();
    child.wait()?;
    // The kubelet removes it with the pod if this fails.
    _ = cgroup.remove();
    outcome
}

fn freeze_and_kill(cgroup: &Cgroup, child: &mut Child) -> io::Result<()> {
    cgroup.adopt(Pid::from_raw(child.id().cast_signed()))?;
    cgroup.set_frozen(true)?;
    eventually("the test process did not freeze", || Ok(cgroup.is_frozen()? && cgroup.is_populated()?))?;
    cgroup.kill()?;
    eventually("the frozen test process did not die", || Ok(child.try_wait()?.is_some()))
}

fn eventually(failure: &str, mut condition: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let started = Instant::now();
    while !condition()? {
        if started.elapsed() > Duration::from_secs(3) {
            return Err(io::Error::other(failure));
        }
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// The test process. It ends when its parent does.
pub fn idle() {
    _ = io::stdin().read(&mut [0]);
}
