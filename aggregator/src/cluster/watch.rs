//! Following one kind of object.

use std::{collections::HashSet, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

/// A namespace, empty for a cluster-scoped object, and a name.
pub type Key = (Arc<str>, Arc<str>);

/// Each watch is renewed this often, in seconds, which bounds how long a dead one goes unnoticed.
const WATCH_TIMEOUT: u32 = 25;
const RETRY: Duration = Duration::from_secs(1);

/// Calls `apply` with each new state of each object, and with `None` when it goes. Signals the first full list.
pub async fn mirror<K>(
    api: Api<K>,
    fields: Option<&str>,
    synced: oneshot::Sender<()>,
    mut apply: impl FnMut(Key, Option<K>),
) -> !
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config =
        watcher::Config { field_selector: fields.map(Into::into), ..Default::default() }.timeout(WATCH_TIMEOUT);
    let mut events = pin!(watcher::watcher(api, config));
    let key = |object: &K| (object.namespace().unwrap_or_default().into(), object.name_any().into());
    let (mut known, mut unconfirmed) = (HashSet::<Key>::new(), HashSet::new());
    let (mut synced, mut is_failing) = (Some(synced), false);
    loop {
        let event = match events.next().await.expect("a watcher never ends") {
            Ok(event) => event,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(kind = %K::kind(&()), %error, "a watch failed; retrying");
                }
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        is_failing &= matches!(event, Event::Init);
        match event {
            Event::Init => unconfirmed.extend(std::mem::take(&mut known)),
            Event::InitApply(object) | Event::Apply(object) => {
                // The first copy of a key is the one that everyone keeps.
                let fresh = key(&object);
                let key = known.take(&fresh).or_else(|| unconfirmed.take(&fresh)).unwrap_or(fresh);
                known.insert(key.clone());
                apply(key, Some(object));
            }
            Event::Delete(object) => {
                known.remove(&key(&object));
                apply(key(&object), None);
            }
            Event::InitDone => {
                std::mem::take(&mut unconfirmed).into_iter().for_each(|key| apply(key, None));
                synced.take().map(|synced| synced.send(()));
            }
        }
        // A long list must not keep the thread from the election and the census.
        tokio::task::coop::consume_budget().await;
    }
}
