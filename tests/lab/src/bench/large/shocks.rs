//! What a large cluster must ride out with no lease lapsed and no node suspected.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};

use super::Large;
use crate::bench::cost::{leading_process, peak_mib};
use crate::bench::figure::{Figure, Unit};
use crate::bench::harm;
use crate::bench::traffic::Requests;
use crate::wait::{eventually, seconds};

const STATUS_CLIENTS: usize = 100;
const STATUS_CROWD: Duration = seconds(12);
/// Long enough for a silence to become a suspicion.
const AFTERMATH: Duration = seconds(8);
/// How many objects a watcher asks for in one request.
const PAGE: usize = 500;

impl Large<'_> {
    pub(super) fn shock(&self) -> Result<()> {
        self.endure("All agents reconnect", || {
            self.swarm.reconnect();
            Ok(())
        })?;
        self.endure(&format!("{STATUS_CLIENTS} status clients"), || self.crowd_the_status_api())?;
        self.endure("The API server restarts, and both replicas relist", || self.force_a_relist())?;
        let peak = peak_mib(eventually(|| leading_process(self.lab))?)?;
        Figure::new("Leader, most memory through all of those", self.nodes, peak, Unit::Mebibytes).publish();
        self.endure("The leader is killed", || Ok(kill(leading_process(self.lab)?, Signal::SIGKILL)?))?;
        eventually(|| self.lab.check_replicas())
    }

    fn endure(&self, shock: &str, cause: impl FnOnce() -> Result<()>) -> Result<()> {
        let harm = || {
            eventually(|| Ok([self.swarm.lapses() + harm::lapses(self.lab)?, harm::suspicions(self.lab, self.token)?]))
        };
        let (before, start) = (harm()?, Instant::now());
        cause()?;
        self.swarm.await_leader()?;
        Figure::seconds(format!("{shock}: over, with every agent answered"), self.nodes, start.elapsed()).publish();
        thread::sleep(AFTERMATH);
        for ((what, before), after) in ["leases lapsed", "nodes suspected"].into_iter().zip(before).zip(harm()?) {
            Figure::count(format!("{shock}: {what}"), self.nodes, after - before).target(0.0).publish();
        }
        Ok(())
    }

    /// Each client asks the leader for every node, again and again, without a pause.
    fn crowd_the_status_api(&self) -> Result<()> {
        let (leader, start) = (self.lab.leader()?, Instant::now());
        let client = || {
            // They share this process's CPU with the agents, which real ones would not.
            rustix::process::nice(19).expect("any thread may lower its priority");
            let ask = || self.lab.ask(&leader, "/api/v1/nodes", Some(self.token)).is_ok_and(|it| it.status == 200);
            std::iter::from_fn(|| (start.elapsed() < STATUS_CROWD).then(ask)).collect::<Vec<_>>()
        };
        let answers: Vec<_> = thread::scope(|scope| {
            let clients: Vec<_> = (0..STATUS_CLIENTS).map(|_| scope.spawn(client)).collect();
            clients.into_iter().flat_map(|client| client.join().expect("a client does not panic")).collect()
        });
        let answered = answers.iter().filter(|is_answered| **is_answered).count();
        Figure::count(format!("{STATUS_CLIENTS} status clients: lists of every node served"), self.nodes, answered)
            .beside("asked for", answers.len() as f64)
            .publish();
        Ok(())
    }

    /// A new API server has no history from which to resume a watch.
    fn force_a_relist(&self) -> Result<()> {
        self.lab.stop_api_server()?;
        self.lab.start_api_server()?;
        let due = self.lab.aggregators()?.len() * self.pods.div_ceil(PAGE);
        eventually(|| {
            thread::sleep(seconds(1));
            let [pages] = Requests::so_far(self.lab, [Requests::PodLists])?;
            ensure!(pages >= due, "only {pages} of {due} pages of pods were listed");
            Ok(())
        })
    }
}
