//! A single sweep, from lists. It needs only a kubeconfig.

use std::{cell::RefCell, rc::Rc, time::Duration};

use coroner_sweep::{Agenda, Hindrance, Notice, Outlook, Pace, Rules, Survey, Task, Wait};
use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::Client;
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    Events, SweepError, Sweeper, dependents::CascadeSnapshot, discovery::discover, follow::Selection, removal::Remains,
};

const SETTINGS: &str = "coroner-config";
const MOST_READS_AT_ONCE: usize = 8;
const SECOND: Duration = Duration::from_secs(1);
/// How many times, a second apart, a deleted object is looked for.
const CHECKS: usize = 3;

pub struct Once {
    sweeper: Sweeper,
    is_observing: bool,
    /// One for each of the report's objects.
    tasks: Vec<Task>,
    pub report: Report,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub objects: Vec<Row>,
    /// How many more match a rule, and are not due yet.
    pub not_yet_due: usize,
    /// Kinds that are not served, and objects that are kept for a bad annotation.
    pub warnings: Vec<String>,
    /// What could not be read.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub rule: String,
    pub reason: String,
    pub outcome: Outcome,
    /// Why it is held, remains or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    Due,
    Held,
    Braked,
    Deleted,
    /// Deleted, and on its way out.
    Terminating,
    Stuck,
    Failed,
}

impl Once {
    /// Finds what is due, and what would be held. It writes nothing.
    pub async fn look(client: Client, rules: Rules) -> Result<Self, SweepError> {
        let (homes, is_observing) = installations(&client).await?;
        let discovery = discover(&client, &Rc::new(rules), &homes).await?;
        let plan = Rc::new(discovery.plan);
        let agenda = RefCell::new(Agenda::once(plan.clone()));
        let lists = stream::iter(&plan.sources).map(async |source| {
            let put = |object: Value| agenda.borrow_mut().put(source.kind, &object, Timestamp::now());
            Selection::watched(&plan, source).list(&client, put).await?;
            agenda.borrow_mut().end_list(source, Timestamp::now());
            Ok::<_, SweepError>(())
        });
        let lists: Vec<_> = lists.buffered(MOST_READS_AT_ONCE).collect().await;
        let failures = lists.into_iter().filter_map(|list| Some(list.err()?.to_string()));
        let errors = discovery.outages.into_iter().chain(failures).collect();

        let (mut agenda, now) = (agenda.into_inner(), Timestamp::now());
        let Outlook { ready, braked } = agenda.outlook(usize::MAX, now);
        let kept = agenda.take_notices(usize::MAX, now).into_iter().filter_map(|notice| match notice {
            Notice::Kept { key, doubt, .. } => Some(format!("{} {key} is kept: {doubt}", plan.kinds[key.kind])),
            Notice::Expiring(_) => None,
        });
        let warnings = plan.unserved.iter().cloned().chain(kept).collect();
        let report = Report { objects: Vec::new(), not_yet_due: agenda.counts()[1], warnings, errors };
        let events = Events::new(client.clone(), "command-line".into());
        let sweeper = Sweeper { client, plan, events, denials: Default::default() };
        let mut once = Self { sweeper, is_observing, tasks: Vec::new(), report };

        if !ready.is_empty() {
            let (survey, mut pace) = (once.survey(&ready).await?, Pace::default());
            let snapshot = once.sweeper.read_cascades(&survey, &ready).await?;
            if !snapshot.forbidden_kinds.is_empty() {
                let kinds = snapshot.forbidden_kinds.join(", ");
                once.report
                    .warnings
                    .push(format!("kept dependents may be missed in the kinds that you may not list: {kinds}"));
            }
            for task in ready {
                let turn = || pace.admit_sibling(&once.sweeper.plan.rules, &task.subject, now).err().map(describe);
                let excuse = once.excuse(&survey, &snapshot, &task).await.or_else(turn);
                once.add(task, if excuse.is_some() { Outcome::Held } else { Outcome::Due }, excuse);
            }
        }
        for (brake, tasks) in braked {
            once.report.errors.push(brake.to_string());
            tasks.into_iter().for_each(|task| once.add(task, Outcome::Braked, None));
        }
        Ok(once)
    }

    /// Deletes the versions that [`Self::look`] found due. The operator may have taken any time to agree.
    pub async fn sweep(&mut self) {
        let (mut pace, rules) = (Pace::default(), self.sweeper.plan.rules.clone());
        let (due_rows, mut snapshot) = (self.rows(&[Outcome::Due]), None);
        let due_tasks: Vec<_> = due_rows.iter().map(|&row| self.tasks[row].clone()).collect();
        for (index, round) in due_rows.chunks(rules.max_per_second).enumerate() {
            sleep(if index == 0 { Duration::ZERO } else { SECOND }).await;
            let remaining = &due_tasks[index * rules.max_per_second..];
            let tasks = &remaining[..round.len()];
            let evidence = self.read_evidence(tasks, remaining, &mut snapshot).await;
            let attempts = tasks.iter().map(|task| {
                let cleared = evidence.as_ref().map_err(|error| (Outcome::Failed, error.to_string())).and_then(
                    |(survey, snapshot, surveyed)| {
                        let hindrance = self.find_hindrance(survey, snapshot, task);
                        let turn = || pace.admit(&rules, &task.subject, Timestamp::now()).err().map(describe);
                        hindrance.or_else(turn).map_or(Ok(*surveyed), |excuse| Err((Outcome::Held, excuse)))
                    },
                );
                async {
                    let surveyed = cleared?;
                    self.sweeper.remove(task, surveyed, || true).await.map_err(|it| (Outcome::Failed, it.to_string()))
                }
            });
            for (&row, outcome) in round.iter().zip(join_all(attempts).await) {
                let (outcome, detail) = outcome.map_or_else(|it| (it.0, Some(it.1)), |_| (Outcome::Terminating, None));
                (self.report.objects[row].outcome, self.report.objects[row].detail) = (outcome, detail);
            }
        }
        self.check().await;
    }

    async fn check(&mut self) {
        for check in 0..CHECKS {
            let rows = self.rows(&[Outcome::Terminating, Outcome::Stuck]);
            sleep(if check == 0 || rows.is_empty() { Duration::ZERO } else { SECOND }).await;
            let reads = stream::iter(&rows).map(|&row| self.sweeper.remains(&self.tasks[row]));
            let reads: Vec<_> = reads.buffered(MOST_READS_AT_ONCE).collect().await;
            for (row, remains) in rows.into_iter().zip(reads) {
                let row = &mut self.report.objects[row];
                (row.outcome, row.detail) = match remains {
                    Ok(None) => (Outcome::Deleted, None),
                    Ok(Some(it @ (Remains::Kubelet | Remains::Contents))) => {
                        (Outcome::Terminating, Some(it.to_string()))
                    }
                    Ok(Some(remains)) => (Outcome::Stuck, Some(remains.to_string())),
                    Err(error) => (Outcome::Terminating, Some(format!("cannot check that it went: {error}"))),
                };
            }
        }
    }

    async fn survey(&self, tasks: &[Task]) -> Result<Survey, SweepError> {
        let survey = self.sweeper.survey(tasks).await?;
        Ok(Survey { halt: self.is_observing.then_some(Hindrance::Observing).or(survey.halt), ..survey })
    }

    /// The survey of `round` with its start time, and a snapshot that is read for all of `remaining` when it expires.
    async fn read_evidence<'a>(
        &self,
        round: &[Task],
        remaining: &[Task],
        snapshot: &'a mut Option<CascadeSnapshot>,
    ) -> Result<(Survey, &'a CascadeSnapshot, Instant), SweepError> {
        let current = match snapshot.take().filter(|it| round.iter().all(|task| it.is_valid_for(task))) {
            Some(current) => current,
            None => self.sweeper.read_cascades(&self.survey(round).await?, remaining).await?,
        };
        // After the dependents, whose read can take longer than a survey is valid.
        let surveyed = Instant::now();
        Ok((self.survey(round).await?, snapshot.insert(current), surveyed))
    }

    fn find_hindrance(&self, survey: &Survey, snapshot: &CascadeSnapshot, task: &Task) -> Option<String> {
        let plan = &self.sweeper.plan;
        survey.hindrance(plan, task).or_else(|| snapshot.find_hindrance(plan, task)).map(|it| it.to_string())
    }

    async fn excuse(&self, survey: &Survey, snapshot: &CascadeSnapshot, task: &Task) -> Option<String> {
        match self.find_hindrance(survey, snapshot, task) {
            Some(hindrance) => Some(hindrance),
            None => self.sweeper.confirm(task).await.err().map(|error| error.to_string()),
        }
    }

    fn add(&mut self, task: Task, outcome: Outcome, detail: Option<String>) {
        self.report.objects.push(Row {
            resource: self.sweeper.plan.kinds[task.key.kind].to_string(),
            namespace: task.key.namespace.to_string(),
            name: task.key.name.to_string(),
            rule: task.rule.clone(),
            reason: task.reason.clone(),
            outcome,
            detail,
        });
        self.tasks.push(task);
    }

    fn rows(&self, outcomes: &[Outcome]) -> Vec<usize> {
        (0..self.tasks.len()).filter(|&row| outcomes.contains(&self.report.objects[row].outcome)).collect()
    }
}

fn describe(wait: Wait) -> String {
    match wait {
        Wait::Rate => "the clock has stepped, so the rate cannot be kept".into(),
        Wait::Sibling { .. } => "another running pod of its controller goes first".into(),
    }
}

/// The namespaces in which Coroner is installed, and whether it only observes.
async fn installations(client: &Client) -> Result<(Vec<String>, bool), SweepError> {
    let (mut homes, mut is_observing) = (Vec::new(), false);
    let visit = |settings: Value| {
        homes.extend(settings["metadata"]["namespace"].as_str().map(String::from));
        let text = settings["data"]["config.yaml"].as_str().unwrap_or_default();
        // Not as `Settings`, since the aggregator may be of another version.
        is_observing |= serde_saphyr::from_str::<Value>(text).is_ok_and(|settings| settings["mode"] == "observe");
    };
    Selection::of::<ConfigMap>().whole().with_field("metadata.name", SETTINGS).list(client, visit).await?;
    Ok((homes, is_observing))
}
