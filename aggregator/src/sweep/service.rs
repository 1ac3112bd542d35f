//! The sweep in the aggregator.
//!
//! It has a thread and an API client of its own, so no heartbeat or verdict waits for it. Both replicas follow
//! the rules, so that either has the last good ones; only the leader watches anything else.

use std::{cell::RefCell, panic::AssertUnwindSafe, pin::pin, rc::Rc, thread, time::Duration};

use coroner_sweep::{Pace, Plan, Rules};
use futures::{FutureExt, future::join_all};
use k8s_openapi::{
    api::core::v1::{ConfigMap, ObjectReference},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Client, runtime::watcher::Event};
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    task::LocalSet,
    time::{sleep, timeout},
};

use super::{
    Events, Metrics,
    discovery::discover,
    follow::Selection,
    problems::{Problem, Problems},
    shift,
};
use crate::kubernetes;

const RULES_KEY: &str = "rules.yaml";
/// Duty is a question about memory, not a request.
const DUTY_POLL: Duration = Duration::from_millis(250);
/// Discovery lags behind the definition that changes it.
const REDISCOVER_AFTER: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
const RETRY: Duration = Duration::from_secs(30);
/// For the deepest query that the rules may have.
const STACK: usize = 8 << 20;

/// What the aggregator gives the sweep.
pub struct Post {
    pub namespace: String,
    pub pod: String,
    /// The ConfigMap that holds the rules.
    pub rules: String,
    pub metrics: Metrics,
    /// Whether this replica leads, and Coroner is neither paused nor observing.
    pub is_on_duty: Box<dyn Fn() -> bool + Send>,
}

pub(super) struct Service {
    pub post: Post,
    pub client: Client,
    pub problems: Problems,
    /// It outlasts a change of rules.
    pub pace: RefCell<Pace>,
}

pub fn start(post: Post) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = move || {
        let Err(error) = LocalSet::new().block_on(&runtime, run(post));
        tracing::error!(%error, "the sweep cannot start");
    };
    thread::Builder::new().name("sweep".into()).stack_size(STACK).spawn(work)?;
    Ok(())
}

async fn run(post: Post) -> anyhow::Result<!> {
    let client = kubernetes::connect_for_long_watches().await?;
    let config_map = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("ConfigMap".into()),
        namespace: Some(post.namespace.clone()),
        name: Some(post.rules.clone()),
        ..ObjectReference::default()
    };
    let events = Events::new(client.clone(), post.pod.clone());
    let problems = Problems::new(events, post.metrics.clone(), config_map);
    let service = Rc::new(Service { post, client, problems, pace: RefCell::default() });

    let (sender, mut in_force) = watch::channel(None);
    let mut following = pin!(service.follow_rules(sender));
    loop {
        let rules = in_force.borrow_and_update().clone();
        tokio::select! {
            never = &mut following => never,
            _ = in_force.changed() => {}
            () = service.serve(rules) => {}
        }
        service.problems.forget_all_but(&[Problem::BadRules]);
        service.post.metrics.count([0; 3]);
    }
}

impl Service {
    async fn follow_rules(&self, in_force: watch::Sender<Option<Rc<Rules>>>) -> ! {
        let mut text_in_force = None;
        let mut load = |config_map: Option<Value>| {
            self.problems.rules.borrow_mut().uid =
                config_map.as_ref().and_then(|it| it["metadata"]["uid"].as_str().map(Into::into));
            let text = config_map.map(|it| it["data"][RULES_KEY].as_str().unwrap_or_default().to_owned());
            let rules = text.as_deref().map(Rules::parse).transpose();
            let refusal =
                rules.as_ref().err().map(|error| format!("The rules were refused, and nothing changes: {error}"));
            self.problems.set(Problem::BadRules, "", refusal.map(|note| (note.clone(), note)));
            if let Some(rules) = rules.ok().filter(|_| text != text_in_force) {
                let ids: Vec<_> = rules.iter().flat_map(Rules::ids).collect();
                ids.iter().for_each(|id| _ = self.post.metrics.deletions.with_label_values(&[id]));
                tracing::info!(rules = ids.join(","), "the sweep has new rules");
                text_in_force = text;
                in_force.send_replace(rules.map(Rc::new));
            }
        };
        let mut listed = None;
        let visit = |event: Result<_, _>| {
            if !matches!(event, Ok(Event::Init)) {
                self.problems.set_failure("rules", event.as_ref().err());
            }
            match event {
                Ok(Event::Init) | Err(_) => listed = None,
                Ok(Event::InitApply(config_map)) => listed = Some(config_map),
                Ok(Event::InitDone) => load(listed.take()),
                Ok(Event::Apply(config_map)) => load(Some(config_map)),
                Ok(Event::Delete(_)) => load(None),
            }
        };
        let Post { namespace, rules, .. } = &self.post;
        let selection = Selection::of::<ConfigMap>().within(namespace).with_field("metadata.name", rules);
        selection.whole().follow(&self.client, visit).await
    }

    /// One spell of duty.
    async fn serve(self: &Rc<Self>, rules: Option<Rc<Rules>>) {
        let Some(rules) = rules else { return std::future::pending().await };
        self.until_duty_is(true).await;
        tokio::select! {
            () = self.until_duty_is(false) => {}
            // A fault here must cost only the sweep, and only for a while.
            _ = AssertUnwindSafe(self.sweep(&rules)).catch_unwind() => sleep(RETRY).await,
        }
    }

    async fn until_duty_is(&self, wanted: bool) {
        while (self.post.is_on_duty)() != wanted {
            sleep(DUTY_POLL).await;
        }
    }

    /// Works a shift for each plan that these rules have as kinds come and go.
    async fn sweep(self: &Rc<Self>, rules: &Rc<Rules>) {
        let changed = Notify::new();
        let notice = async |selection: Selection| {
            let noticer = selection.to_string();
            let visit = |event: Result<_, _>| {
                if !matches!(event, Ok(Event::Init)) {
                    self.problems.set_failure(&noticer, event.as_ref().err());
                    event.ok().inspect(|_| changed.notify_one());
                }
            };
            selection.follow(&self.client, visit).await
        };
        let definitions = [Selection::of::<CustomResourceDefinition>(), Selection::of::<APIService>()];
        let notices = join_all(definitions.into_iter().filter(|_| rules.reach_beyond_core()).map(notice));
        let shifts = async {
            let mut plan = self.next_plan(rules, None, &changed).await;
            loop {
                let current = Rc::new(plan);
                plan = tokio::select! {
                    never = shift::work(self.clone(), current.clone()) => never,
                    plan = self.next_plan(rules, Some(&current), &changed) => plan,
                };
                self.problems.forget_all_but(&[Problem::BadRules, Problem::UnservedKind]);
            }
        };
        tokio::join!(notices, shifts);
    }

    /// Waits for a plan that differs from the current one.
    async fn next_plan(&self, rules: &Rc<Rules>, current: Option<&Plan>, changed: &Notify) -> Plan {
        let homes = [self.post.namespace.clone()];
        let mut waits = vec![Duration::ZERO];
        loop {
            let mut is_complete = true;
            for wait in waits {
                sleep(wait).await;
                let discovery = discover(&self.client, rules, &homes).await;
                self.problems.set_failure("discovery", discovery.as_ref().err());
                is_complete = discovery.as_ref().is_ok_and(|it| it.outages.is_empty());
                let Ok(discovery) = discovery else { continue };
                let notes = discovery.plan.unserved.iter().chain(&discovery.outages);
                self.problems.set(Problem::UnservedKind, "", notes.map(|note| (note.clone(), note.clone())));
                if current.is_none_or(|current| !current.watches_as(&discovery.plan)) {
                    return discovery.plan;
                }
            }
            _ = timeout(if is_complete { Duration::MAX } else { RETRY }, changed.notified()).await;
            waits = REDISCOVER_AFTER.into();
        }
    }
}
