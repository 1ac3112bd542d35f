//! Carrying out one plan: its watches feed the agenda, and each round removes what is due.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    time::Duration,
};

use coroner_core::EVIDENCE_LIFETIME;
use coroner_sweep::{Agenda, Allowance, Hindrance, Notice, Outlook, Plan, Source, Survey, Task, Wait};
use futures::future::join_all;
use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::runtime::watcher::Event;
use tokio::{
    sync::Notify,
    task::spawn_local,
    time::{Instant, sleep, timeout},
};

use super::{
    SweepError, Sweeper, dependents::CascadeSnapshot, events::reference, follow::Selection, problems::Problem,
    service::Service,
};
use crate::kubernetes::ApiError;

/// Between rounds, so that a stream of changes is surveyed in batches.
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// Timers follow the wall clock, which can step, and a brake eases with time alone.
const LONGEST_REST: Duration = Duration::from_secs(1);
const MOST_PER_ROUND: usize = 500;
/// Seconds between attempts. Deletions that keep failing use up the rate, so they are made less often.
const BEAT: i64 = 10;
const SLOW_BEAT: i64 = 60;
/// Longer than any attempt takes.
const ATTEMPT: Duration = Duration::from_secs(600);
/// How long an object may outlive its deletion, and its grace period, before that is reported.
const LINGERING: Duration = Duration::from_secs(10);
const NAMESPACE_LINGERING: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub enum Setback {
    /// A bad annotation, or a query that fails on it.
    Kept,
    Held,
    Failed,
    Stuck,
}

impl Setback {
    pub const ALL: [Self; 4] = [Self::Kept, Self::Held, Self::Failed, Self::Stuck];
}

struct Shift {
    service: Rc<Service>,
    sweeper: Sweeper,
    /// Only [`work`] owns it, so an attempt that outlasts the shift can tell.
    agenda: Weak<RefCell<Agenda>>,
    /// For the Events that go with no deletion.
    notices: RefCell<Allowance>,
    changed: Notify,
}

pub async fn work(service: Rc<Service>, plan: Rc<Plan>) -> ! {
    let agenda = Rc::new(RefCell::new(Agenda::watching(plan.clone())));
    let sweeper = Sweeper {
        client: service.client.clone(),
        events: service.problems.events.clone(),
        plan,
        denials: Default::default(),
    };
    let (notices, changed) = Default::default();
    let shift = Rc::new(Shift { service, sweeper, agenda: Rc::downgrade(&agenda), notices, changed });
    let watches = join_all(shift.sweeper.plan.sources.iter().map(|source| shift.follow(source, &agenda)));
    tokio::join!(watches, shift.keep(&agenda)).1
}

impl Shift {
    async fn follow(&self, source: &Source, agenda: &RefCell<Agenda>) {
        let selection = Selection::watched(&self.sweeper.plan, source);
        let (noticer, mut is_failing) = (selection.to_string(), false);
        let visit = |event: Result<_, SweepError>| {
            if !matches!(event, Ok(Event::Init)) && std::mem::replace(&mut is_failing, event.is_err()) != event.is_err()
            {
                self.service.problems.set_failure(&noticer, event.as_ref().err());
            }
            let (mut agenda, now) = (agenda.borrow_mut(), Timestamp::now());
            match event {
                Ok(Event::Init) => agenda.begin_list(source, now),
                Ok(Event::InitDone) => agenda.end_list(source, now),
                Ok(Event::InitApply(object) | Event::Apply(object)) => agenda.put(source.kind, &object, now),
                Ok(Event::Delete(object)) => agenda.remove(source.kind, &object, now),
                Err(_) => {}
            }
            self.changed.notify_one();
        };
        selection.follow(&self.sweeper.client, visit).await
    }

    async fn keep(self: &Rc<Self>, agenda: &RefCell<Agenda>) -> ! {
        let Service { problems, pace, post, .. } = &*self.service;
        let mut snapshot = None;
        loop {
            let (start, now) = (Instant::now(), Timestamp::now());
            let Outlook { ready, braked } = agenda.borrow_mut().outlook(MOST_PER_ROUND, now);
            let braked = braked.into_iter().map(|(it, _)| (format!("{} {}", it.rule, it.kind), it.to_string()));
            problems.set(Problem::Braked, "", braked);
            let is_busy = !ready.is_empty();
            if is_busy && pace.borrow_mut().has_room(&self.sweeper.plan.rules, now) {
                self.round(ready, &mut snapshot).await;
            }
            snapshot.take_if(|_| !is_busy);
            self.give_notices(agenda);
            post.metrics.count(agenda.borrow().counts());

            // The larger the cluster, the longer a survey takes, and the less often it is made.
            sleep(start.elapsed().clamp(SHORTEST_REST, LONGEST_REST)).await;
            let next = agenda.borrow().next_after(now).map(|next| next.duration_since(Timestamp::now()));
            let rest = next.map_or(LONGEST_REST, |rest| Duration::try_from(rest).unwrap_or_default().min(LONGEST_REST));
            if !is_busy {
                _ = timeout(rest, self.changed.notified()).await;
            }
        }
    }

    async fn round(self: &Rc<Self>, mut tasks: Vec<Task>, snapshot: &mut Option<CascadeSnapshot>) {
        let (plan, surveyed) = (&self.sweeper.plan, Instant::now());
        let survey = self.sweeper.survey(&tasks).await;
        self.service.problems.set_failure("survey", survey.as_ref().err());
        let Ok(survey) = survey else {
            return tasks.iter().for_each(|task| self.put_off(task, next_beat(BEAT), None));
        };
        tasks.retain(|task| {
            let hindrance = survey.hindrance(plan, task);
            hindrance.inspect(|hindrance| self.hold_task(task, BEAT, hindrance)).is_none()
        });
        let Some(snapshot) = self.refresh_snapshot(snapshot, &survey, &tasks).await else { return };
        // After a slow read, the next round uses the snapshot with a new survey.
        if surveyed.elapsed() > EVIDENCE_LIFETIME / 2 && snapshot.read_time > surveyed {
            return;
        }
        for task in tasks.into_iter().filter(|task| snapshot.is_valid_for(task)) {
            if let Some(hindrance) = snapshot.find_hindrance(plan, &task) {
                // A kept dependent is usually permanent, and each retry lists every kind.
                self.hold_task(&task, if task.is_retry { SLOW_BEAT } else { BEAT }, &hindrance);
                continue;
            }
            let turn = self.service.pace.borrow_mut().admit(&plan.rules, &task.subject, Timestamp::now());
            match turn {
                Err(Wait::Rate) => {}
                Err(Wait::Sibling { until }) => self.put_off(&task, until, None),
                Ok(()) => {
                    self.put_off(&task, Timestamp::now() + ATTEMPT, None);
                    // On its own, so that a slow API group delays no other.
                    spawn_local(self.clone().attempt(task, surveyed));
                }
            }
        }
    }

    /// Reads the dependents of `tasks`, unless `snapshot` is valid for one of them. The others wait for the next read.
    async fn refresh_snapshot<'a>(
        &self,
        snapshot: &'a mut Option<CascadeSnapshot>,
        survey: &Survey,
        tasks: &[Task],
    ) -> Option<&'a CascadeSnapshot> {
        snapshot.take_if(|snapshot| !tasks.iter().any(|task| snapshot.is_valid_for(task)));
        if snapshot.is_none() && !tasks.is_empty() {
            let outcome = self.sweeper.read_cascades(survey, tasks).await;
            self.service.problems.set_failure("dependents", outcome.as_ref().err());
            if outcome.is_err() {
                tasks.iter().for_each(|task| self.put_off(task, next_beat(BEAT), None));
            }
            *snapshot = outcome.ok();
        }
        snapshot.as_ref()
    }

    fn hold_task(&self, task: &Task, beat_seconds: i64, hindrance: &Hindrance) {
        self.put_off(task, next_beat(beat_seconds), Some((Setback::Held, format!("It is due, but {hindrance}"))));
    }

    async fn attempt(self: Rc<Self>, task: Task, surveyed: Instant) {
        let may_act = || self.agenda.strong_count() > 0 && (self.service.post.is_on_duty)();
        match self.sweeper.remove(&task, surveyed, may_act).await {
            Ok(is_deleted) => {
                self.service.post.metrics.deletions.with_label_values(&[&task.rule]).inc_by(is_deleted.into());
                self.amend(|agenda, now| agenda.swept(&task, now));
                self.check_gone(&task).await;
            }
            Err(error) => {
                // After a timeout, the eviction may have happened.
                if !matches!(error, SweepError::Api(ApiError::Timeout(_) | ApiError::Transport(_))) {
                    self.service.pace.borrow_mut().refund(&task.subject);
                }
                // An object that has changed comes back through its watch.
                let is_outdated = matches!(&error, SweepError::Api(error) if error.is_conflict());
                let setback = (!is_outdated).then(|| (Setback::Failed, format!("It is due, but: {error}")));
                self.put_off(&task, next_beat(if task.is_retry { SLOW_BEAT } else { BEAT }), setback);
            }
        }
    }

    async fn check_gone(&self, task: &Task) {
        let grace = task.subject.pod.as_ref().filter(|pod| !pod.is_finished).map_or(0, |pod| pod.grace_seconds);
        let is_namespace = self.sweeper.plan.kinds[task.key.kind].is("", "namespaces");
        sleep(if is_namespace { NAMESPACE_LINGERING } else { LINGERING + Duration::from_secs(grace.into()) }).await;
        if self.amend(|agenda, _| agenda.knows(&task.key)) != Some(false)
            && let Ok(Some(remains)) = self.sweeper.remains(task).await
        {
            let regarding = reference(&self.sweeper.plan, &task.key, &task.subject);
            self.report(Setback::Stuck, format!("It was deleted, but {remains}"), regarding);
        }
    }

    fn give_notices(self: &Rc<Self>, agenda: &RefCell<Agenda>) {
        let now = Timestamp::now();
        let room = self.notices.borrow_mut().room(self.sweeper.plan.rules.max_per_second, now);
        let notices = agenda.borrow_mut().take_notices(room, now);
        for notice in notices {
            match notice {
                Notice::Expiring(task) => {
                    self.notices.borrow_mut().spend(now);
                    let shift = self.clone();
                    spawn_local(async move { shift.sweeper.events.expiring(&shift.sweeper.plan, &task).await });
                }
                Notice::Kept { key, subject, doubt } => {
                    let regarding = reference(&self.sweeper.plan, &key, &subject);
                    self.report(Setback::Kept, format!("The sweep keeps it, since {doubt}"), regarding);
                }
            }
        }
    }

    /// Each setback is reported once. One that finds this second's Events spent waits for the next attempt.
    fn put_off(&self, task: &Task, until: Timestamp, setback: Option<(Setback, String)>) {
        let room = self.notices.borrow_mut().room(self.sweeper.plan.rules.max_per_second, Timestamp::now());
        let setback = setback.filter(|_| room > 0);
        let excuse = setback.as_ref().map(|(_, note)| note.as_str());
        let is_news = self.amend(|agenda, now| agenda.put_off(task, until, excuse, now));
        if let Some((setback, note)) = setback.filter(|_| is_news == Some(true)) {
            self.report(setback, note, reference(&self.sweeper.plan, &task.key, &task.subject));
        }
    }

    fn report(&self, setback: Setback, note: String, regarding: ObjectReference) {
        self.notices.borrow_mut().spend(Timestamp::now());
        self.service.post.metrics.setbacks.with_label_values(&[format!("{setback:?}")]).inc();
        let events = self.sweeper.events.clone();
        spawn_local(async move { events.warn(&format!("Sweep{setback:?}"), note, regarding).await });
    }

    fn amend<T>(&self, change: impl FnOnce(&mut Agenda, Timestamp) -> T) -> Option<T> {
        Some(change(&mut self.agenda.upgrade()?.borrow_mut(), Timestamp::now()))
    }
}

/// On a common beat, so that all that is held shares one survey.
fn next_beat(seconds: i64) -> Timestamp {
    let beats = Timestamp::now().as_second() / seconds + 1;
    Timestamp::from_second(beats * seconds).unwrap_or(Timestamp::MAX)
}
