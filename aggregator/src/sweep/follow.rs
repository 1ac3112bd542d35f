//! Listing and watching objects of any kind, as JSON.

use std::{fmt::Debug, time::Duration};

use coroner_sweep::{Kind, Plan, Source};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::SweepError;
use crate::kubernetes::ApiError;

/// Bounds the memory that a list takes.
const PAGE: u32 = 250;
const PAGE_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Some objects of one kind.
pub struct Selection {
    resource: ApiResource,
    namespace: Option<String>,
    fields: Option<String>,
    has_contents: bool,
}

impl Selection {
    /// Everywhere, and only their metadata.
    pub fn new(resource: ApiResource) -> Self {
        Self { resource, namespace: None, fields: None, has_contents: false }
    }

    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    pub fn watched(plan: &Plan, source: &Source) -> Self {
        let all = Self::new(resource(&plan.kinds[source.kind]));
        Self { namespace: source.namespace.clone(), has_contents: plan.needs_contents(source.kind), ..all }
    }

    /// An empty namespace is all of them.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.into()), ..self }
    }

    pub fn whole(self) -> Self {
        Self { has_contents: true, ..self }
    }

    pub fn with_field(self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { fields: Some(format!("{field}={value}")), ..self }
    }

    /// A live list. A kind that is not served is an error, and never an empty list.
    pub async fn list(&self, client: &Client, mut visit: impl FnMut(Value)) -> Result<(), SweepError> {
        let mut events = self.events(client);
        loop {
            let event = timeout(PAGE_PATIENCE, events.next()).await.map_err(ApiError::from);
            match event.and_then(|it| it.expect("a watcher never ends")).map_err(SweepError::reading(self))? {
                Event::InitApply(object) => visit(object),
                Event::InitDone => return Ok(()),
                _ => {}
            }
        }
    }

    /// Lists, then watches, and lists again after each error: a resumed watch would not say that it had mended.
    pub async fn follow(self, client: &Client, mut visit: impl FnMut(Result<Event<Value>, SweepError>)) -> ! {
        let (mut events, mut began, mut retry) = (self.events(client), Instant::now(), FIRST_RETRY);
        loop {
            let event = events.next().await.expect("a watcher never ends");
            let has_failed = event.is_err();
            // A watch that has merely fallen behind is no news.
            if !matches!(&event, Err(ApiError::Refused(status)) if status.code == 410) {
                visit(event.map_err(SweepError::reading(&self)));
            }
            if has_failed {
                // A list that works shows nothing, since the watch after it may be what fails.
                let pause = if began.elapsed() > LONGEST_RETRY { FIRST_RETRY } else { retry };
                sleep(pause).await;
                (events, began, retry) = (self.events(client), Instant::now(), (2 * pause).min(LONGEST_RETRY));
            }
            // A long list must not keep the thread from what is due.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn events(&self, client: &Client) -> BoxStream<'static, Result<Event<Value>, ApiError>> {
        match self.has_contents {
            true => self.events_of::<DynamicObject>(client),
            false => self.events_of::<PartialObjectMeta<DynamicObject>>(client),
        }
    }

    fn events_of<K>(&self, client: &Client) -> BoxStream<'static, Result<Event<Value>, ApiError>>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
    {
        let api = api::<K>(client, &self.resource, self.namespace.as_deref().unwrap_or_default());
        let config = watcher::Config { field_selector: self.fields.clone(), ..Default::default() }.page_size(PAGE);
        let ApiResource { api_version, kind, .. } = self.resource.clone();
        // A list leaves these out and a watch does not, and a rule must not tell the two apart.
        let as_json = move |object: K| {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
            object
        };
        let convert = move |event| match event {
            Ok(Event::Init) => Ok(Event::Init),
            Ok(Event::InitDone) => Ok(Event::InitDone),
            Ok(Event::InitApply(object)) => Ok(Event::InitApply(as_json(object))),
            Ok(Event::Apply(object)) => Ok(Event::Apply(as_json(object))),
            Ok(Event::Delete(object)) => Ok(Event::Delete(as_json(object))),
            Err(error) => Err(cause(error)),
        };
        watcher::watcher(api, config).map(convert).boxed()
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ApiResource { plural, group, .. } = &self.resource;
        f.write_str(format!("{plural}.{group}").trim_end_matches('.'))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

pub fn resource(kind: &Kind) -> ApiResource {
    let Kind { group, plural, version, kind: name, .. } = kind.clone();
    ApiResource { api_version: kind.api_version(), group, version, kind: name, plural }
}

/// An empty namespace is all of them, or none.
pub fn api<K>(client: &Client, resource: &ApiResource, namespace: &str) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
{
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

fn cause(error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => ApiError::Refused(status),
        other => ApiError::Transport(kube::Error::Service(other.into())),
    }
}
