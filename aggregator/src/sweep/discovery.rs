//! Which kinds the cluster serves. Aggregated discovery answers in two requests, even while a group is down.

use std::rc::Rc;

use coroner_sweep::{Kind, Plan, Rules};
use kube::Client;

use super::SweepError;
use crate::kubernetes::bounded;

pub struct Discovery {
    pub plan: Plan,
    /// One line for each group that does not answer and that the rules could name.
    pub outages: Vec<String>,
}

#[derive(Default)]
pub struct ServedKinds {
    pub kinds: Vec<Kind>,
    /// The groups that do not answer.
    stale_groups: Vec<String>,
    /// Those of them for which the API server has no cached kinds.
    pub unknown_groups: Vec<String>,
}

pub async fn discover(client: &Client, rules: &Rc<Rules>, homes: &[String]) -> Result<Discovery, SweepError> {
    let ServedKinds { kinds, stale_groups, .. } = list_served_kinds(client).await?;
    let outages = stale_groups.iter().filter(|group| rules.may_name_group(group));
    let outages = outages.map(|group| format!("the API group {group} does not answer, so its kinds may be missed"));
    Ok(Discovery { plan: Plan::new(rules.clone(), kinds, homes.into())?, outages: outages.collect() })
}

pub async fn list_served_kinds(client: &Client) -> Result<ServedKinds, SweepError> {
    let lists = tokio::try_join!(
        bounded(client.list_core_api_versions_aggregated()),
        bounded(client.list_api_groups_aggregated())
    );
    let (core, others) = lists.map_err(SweepError::reading("the kinds that the cluster serves"))?;
    let ServedKinds { mut kinds, mut stale_groups, mut unknown_groups } = ServedKinds::default();
    for served in core.items.into_iter().chain(others.items) {
        let group = served.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        if served.versions.iter().any(|it| it.freshness.as_deref() == Some("Stale")) {
            stale_groups.push(group.clone());
            unknown_groups.extend(served.versions.iter().all(|it| it.resources.is_empty()).then(|| group.clone()));
        }
        for version in served.versions {
            kinds.extend(version.resources.into_iter().filter_map(|resource| {
                let allows = |verb| resource.verbs.iter().any(|allowed| allowed == verb);
                let kind = Kind {
                    is_deletable: allows("delete"),
                    is_namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    group: group.clone(),
                    version: version.version.clone()?,
                    plural: resource.resource.clone()?,
                    kind: resource.response_kind.clone()?.kind?,
                };
                (allows("list") && allows("watch")).then_some(kind)
            }));
        }
    }
    // The preferred version comes first, and the sort is stable.
    kinds.sort_by_key(Kind::to_string);
    kinds.dedup_by_key(|kind| kind.to_string());
    Ok(ServedKinds { kinds, stale_groups, unknown_groups })
}
