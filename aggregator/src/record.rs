//! The NodeRecord as a Kubernetes object.

use std::borrow::Cow;

use coroner_core::{Spec, Status};
use coroner_protocol::NodeName;
use k8s_openapi::ClusterResourceScope;
use kube::{
    Resource,
    core::{ObjectMeta, TypeMeta},
};
use serde::{Deserialize, Deserializer, Serialize};

pub const GROUP: &str = "coroner.dev";
pub const PLURAL: &str = "noderecords";

/// Its status is not a subresource, so one compare-and-swap covers an operator's request and the answer to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRecord {
    #[serde(flatten)]
    types: TypeMeta,
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

/// They would be most of a record's memory. The API server keeps its own when an update has none.
fn without_managed_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta { managed_fields: None, ..ObjectMeta::deserialize(deserializer)? })
}

impl NodeRecord {
    /// A record that has not been stored.
    pub fn new(node: &NodeName) -> Self {
        Self {
            types: TypeMeta::resource::<Self>(),
            metadata: ObjectMeta { name: Some(node.to_string()), ..ObjectMeta::default() },
            spec: Spec::default(),
            status: Status::default(),
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn node(&self) -> NodeName {
        self.name().into()
    }

    pub fn is_stored(&self) -> bool {
        self.metadata.resource_version.is_some()
    }
}

impl Resource for NodeRecord {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "NodeRecord".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use coroner_core::Reason;

    use super::*;
    use crate::golden::{assert_round_trip, read_golden_file};

    #[test]
    fn a_record_of_release_0_2_0_round_trips_with_every_field_and_reason() {
        assert_round_trip::<NodeRecord>(&read_golden_file("0.2.0/record.json"));
        assert_round_trip::<Vec<Reason>>(&read_golden_file("0.2.0/reasons.json"));
    }
}
