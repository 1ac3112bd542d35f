//! Making the API server refuse certain requests, to stop Coroner between two steps with no hook in it.

use anyhow::Result;
use serde_json::json;

use super::Lab;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// The API server takes up to a second to notice that one has been imposed or lifted.
pub struct Veto {
    name: &'static str,
    user_prefix: &'static str,
    operation: &'static str,
    resource: &'static str,
    condition: String,
}

impl Veto {
    /// Refuses Coroner this operation on this resource.
    pub fn on(name: &'static str, operation: &'static str, resource: &'static str) -> Self {
        Self { name, user_prefix: "system:serviceaccount:coroner:", operation, resource, condition: "true".into() }
    }

    /// Only where this CEL expression holds.
    pub fn when(self, condition: impl Into<String>) -> Self {
        Self { condition: condition.into(), ..self }
    }

    /// Refuses the kubelets instead.
    pub fn against_kubelets(self) -> Self {
        Self { user_prefix: "system:node:", ..self }
    }

    pub fn name(&self) -> &str {
        self.name
    }

    pub fn impose(&self, lab: &Lab) -> Result<()> {
        let Self { name, user_prefix, operation, resource, condition } = self;
        let rule =
            json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]});
        let allowed = format!("!(request.userInfo.username.startsWith('{user_prefix}') && ({condition}))");
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]});
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        [(POLICIES, policy), (BINDINGS, binding)].into_iter().try_for_each(|(collection, spec)| {
            lab.api.create(collection, &json!({"metadata": {"name": name}, "spec": spec})).map(drop)
        })
    }

    pub fn lift(&self, lab: &Lab) -> Result<()> {
        lab.api.delete(&format!("{BINDINGS}/{}", self.name))
    }
}
