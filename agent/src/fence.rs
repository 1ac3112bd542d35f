//! The thread that keeps the deadline.
//!
//! It runs at real-time priority in locked memory. It takes no lock that another thread holds, reads no disk and
//! writes no log, so nothing that stalls the rest of the agent can stall it.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::{self, Thread},
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use coroner_link::now;
use coroner_protocol::{Directive, Fence, Keepalive, Moment, PodCgroup, PodUid, Treatment};

use crate::{
    cgroups::{Cgroup, Kubepods},
    realtime::raise_priority,
    supervisor::Supervisor,
};

/// How soon a new pod is frozen, or a released one killed again.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);
/// Sleeping does not count time spent suspended, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Shared {
    /// With when it was issued.
    directive: ArcSwap<(Directive, Moment)>,
    supervisor: Option<Arc<Supervisor>>,
    our_pods: ArcSwap<BTreeSet<PodUid>>,
    failure: ArcSwapOption<io::Error>,
    finishing: AtomicBool,
    finished: AtomicBool,
}

pub struct FenceKeeper {
    shared: Arc<Shared>,
    thread: Thread,
}

impl FenceKeeper {
    pub fn start(kubepods: Kubepods, directive: Directive, supervisor: Option<Arc<Supervisor>>) -> io::Result<Self> {
        let directive = ArcSwap::from_pointee((directive, now()));
        let shared = Arc::new(Shared { directive, supervisor, ..Shared::default() });
        let kept = shared.clone();
        let (report, priority) = mpsc::sync_channel(1);
        let handle = thread::Builder::new().name("fence".into()).spawn(move || {
            _ = report.send(raise_priority());
            keep(&kubepods, &kept);
        })?;
        tracing::info!(priority = priority.recv().unwrap_or_default(), "the fence is kept");
        Ok(Self { shared, thread: handle.thread().clone() })
    }

    pub fn direct(&self, directive: Directive) {
        let now = now();
        let issued = Arc::new((directive, now));
        let ((previous, _), (directive, _)) = (&*self.shared.directive.swap(issued.clone()), &*issued);
        if directive.fence(now) != previous.fence(now) || directive.has_condemned() {
            self.thread.unpark();
        }
    }

    pub fn has_condemned(&self) -> bool {
        self.shared.directive.load().0.has_condemned()
    }

    pub fn set_our_pods(&self, pods: BTreeSet<PodUid>) {
        self.shared.our_pods.store(pods.into());
    }

    /// What went wrong in the latest sweep, or in starting the supervisor.
    pub fn failure(&self) -> Option<String> {
        let sweep_failure = self.shared.failure.load().as_ref().map(ToString::to_string);
        sweep_failure.or_else(|| self.shared.supervisor.as_ref()?.get_failure())
    }

    /// Returns once the last directive has been carried out.
    pub fn finish(&self) {
        self.shared.finishing.store(true, Ordering::SeqCst);
        self.thread.unpark();
        while !self.shared.finished.load(Ordering::SeqCst) {
            thread::sleep(SWEEP_INTERVAL);
        }
    }
}

fn keep(kubepods: &Kubepods, shared: &Shared) {
    let mut applied = None;
    loop {
        let finishing = shared.finishing.load(Ordering::SeqCst);
        let (directive, issued_at) = &*shared.directive.load_full();
        let started = now();
        let fence = directive.fence(started);
        let vigilant = fence == Fence::Shut || directive.has_condemned();
        if vigilant || applied != Some(fence) {
            let outcome = sweep(kubepods, directive, &shared.our_pods.load(), started);
            applied = outcome.is_ok().then_some(fence);
            shared.failure.store(outcome.err().map(Arc::new));
        }
        if let Some(supervisor) = &shared.supervisor {
            supervisor.send_keepalive(Keepalive::new(directive, *issued_at, started, now()));
        }
        if finishing {
            return shared.finished.store(true, Ordering::SeqCst);
        }
        let sleep = if vigilant { SWEEP_INTERVAL } else { LONGEST_SLEEP };
        thread::park_timeout(if fence == Fence::Open { sleep.min(directive.deadline().since(now())) } else { sleep });
    }
}

/// Treats every pod, and then reports the first failure.
fn sweep(kubepods: &Kubepods, directive: &Directive, our_pods: &BTreeSet<PodUid>, now: Moment) -> io::Result<()> {
    let mut outcome = Ok(());
    for (uid, cgroup) in kubepods.pods()? {
        let pod = Pod { is_ours: our_pods.contains(&uid), uid, cgroup };
        outcome = outcome.and(match directive.treatment(&pod, now) {
            // An aggregator that starts behind a shut fence is frozen until it is recognised.
            Treatment::Leave if pod.is_ours => pod.cgroup.set_frozen(false),
            Treatment::Leave => Ok(()),
            Treatment::Thaw => pod.cgroup.set_frozen(false),
            Treatment::Freeze => pod.cgroup.set_frozen(true),
            Treatment::Kill => pod.cgroup.kill(),
        });
    }
    outcome
}

struct Pod {
    uid: PodUid,
    cgroup: Cgroup,
    is_ours: bool,
}

impl PodCgroup for Pod {
    fn uid(&self) -> &PodUid {
        &self.uid
    }

    fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// True of an empty pod, which is judged again once its sandbox has started.
    fn is_on_host_network(&self) -> bool {
        let network = |process: &str| fs::metadata(format!("/proc/{process}/ns/net")).map(|link| link.ino());
        let (Ok(host), Ok(pids)) = (network("self"), self.cgroup.processes()) else { return false };
        pids.iter().all(|pid| match network(&pid.to_string()) {
            Ok(network) => network == host,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    }
}
