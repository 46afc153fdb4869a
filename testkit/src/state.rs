//! Terraform's state, and the assertions on it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::error::Result;

/// The state at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct State {
    /// By address, such as `module.a.remotefs_file.b["c"]`. Deposed objects are left out.
    pub resources: BTreeMap<String, Resource>,
    pub outputs: BTreeMap<String, Value>,
}

/// One instance of a resource or data source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resource {
    pub attributes: Value,
    /// Null before Terraform 1.12.
    pub identity: Value,
    /// The provider's private state, decoded from base64.
    pub private: Vec<u8>,
}

impl State {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut state = Self::default();
        if text.trim().is_empty() {
            return Ok(state);
        }
        let json: Value = serde_json::from_str(text)?;
        for (name, output) in json["outputs"].as_object().into_iter().flatten() {
            state.outputs.insert(name.clone(), output["value"].clone());
        }
        for (address, instance) in instances(&json).filter(|(_, it)| it["deposed"].is_null()) {
            state.resources.insert(address, Resource::parse(instance));
        }
        Ok(state)
    }

    /// An attribute's value.
    ///
    /// # Panics
    /// If the state has no such resource or attribute.
    #[track_caller]
    pub fn attribute(&self, address: &str, attribute: &str) -> &Value {
        let Some(resource) = self.resources.get(address) else {
            panic!(
                "the state has no {address}, only {:?}",
                self.resources.keys()
            );
        };
        let Some(value) = resource.attributes.get(attribute) else {
            panic!("{address} has no attribute {attribute}")
        };
        value
    }

    /// Asserts an attribute's value.
    #[track_caller]
    pub fn assert_attribute(
        &self,
        address: &str,
        attribute: &str,
        expected: impl Into<Value>,
    ) -> &Self {
        let actual = self.attribute(address, attribute);
        let expected = expected.into();
        assert!(
            *actual == expected,
            "{address}.{attribute}: expected {expected}, but the state has {actual}"
        );
        self
    }

    /// Asserts an output's value.
    #[track_caller]
    pub fn assert_output(&self, name: &str, expected: impl Into<Value>) -> &Self {
        let Some(actual) = self.outputs.get(name) else {
            panic!(
                "the state has no output {name}, only {:?}",
                self.outputs.keys()
            )
        };
        let expected = expected.into();
        assert!(
            *actual == expected,
            "output {name}: expected {expected}, but the state has {actual}"
        );
        self
    }
}

impl Resource {
    fn parse(instance: &Value) -> Self {
        let private = instance["private"].as_str().unwrap_or_default();
        Self {
            attributes: instance["attributes"].clone(),
            identity: instance["identity"].clone(),
            private: STANDARD.decode(private).unwrap_or_default(),
        }
    }
}

/// Each instance in a state file, with its address.
pub(crate) fn instances(state: &Value) -> impl Iterator<Item = (String, &Value)> {
    state["resources"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|resource| {
            let address = resource_address(resource).unwrap_or_default();
            resource["instances"]
                .as_array()
                .into_iter()
                .flatten()
                .map(move |instance| match instance.get("index_key") {
                    Some(key) => (format!("{address}[{key}]"), instance),
                    None => (address.clone(), instance),
                })
        })
}

/// The address of an entry in a state file's `resources`.
pub(crate) fn resource_address(resource: &Value) -> Option<String> {
    let mut parts = Vec::new();
    if let Some(module) = resource["module"].as_str() {
        parts.push(module);
    }
    let mode = resource["mode"].as_str()?;
    if mode != "managed" {
        parts.push(mode);
    }
    parts.push(resource["type"].as_str()?);
    parts.push(resource["name"].as_str()?);
    Some(parts.join("."))
}
