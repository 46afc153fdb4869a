//! What is kept of the calls to the providers. It stays in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use prost::Message;
use rmpv::Value;

use super::schema::{self, Leaf, Schemas, unwrapped};
use crate::leaks::Packed;

/// Protocols 5 and 6 number the fields of these calls alike.
#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    Schemas,
    Configure,
    Open,
    Plan,
    Apply,
}

#[derive(Default)]
pub(crate) struct Heard {
    /// By the provider's address.
    schemas: HashMap<String, Schemas>,
    /// Each value of a secret variable, and each ephemeral secret, with its source.
    pub(super) secrets: BTreeMap<String, String>,
    /// The sources of values that are too short to search for.
    pub(super) too_short: BTreeSet<String>,
    /// Each value of any other variable, with its name.
    pub(super) unmarked: BTreeMap<String, String>,
    pub(super) writes: Vec<Write>,
    /// The servers that remotefs is configured to use. `None` is one that is not known yet.
    pub(crate) endpoints: BTreeSet<Option<String>>,
    /// Why something may have gone unheard.
    pub(crate) failures: BTreeSet<String>,
}

/// A plan or an apply of a resource that was given write-only values.
pub(super) struct Write {
    pub(super) resource_type: String,
    /// Those that it was not given in a stored argument too.
    pub(super) values: Vec<Leaf>,
    pub(super) outcome: Written,
}

pub(super) enum Written {
    /// The private state, which goes into a saved plan.
    Planned(Vec<u8>),
    /// The strings at the top of the new state, by which the resource is found in a state file.
    Applied(BTreeMap<String, String>),
}

/// `ConfigureProvider` has its configuration where `OpenEphemeralResource` does.
#[derive(Message)]
struct Configured {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, optional, tag = "2")]
    config: Option<Packed>,
}

#[derive(Message)]
struct Opened {
    #[prost(message, optional, tag = "3")]
    result: Option<Packed>,
}

#[derive(Message)]
struct ChangeRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, optional, tag = "4")]
    config: Option<Packed>,
}

#[derive(Message)]
struct Planned {
    #[prost(bytes, tag = "3")]
    private: Vec<u8>,
}

#[derive(Message)]
struct Applied {
    #[prost(message, optional, tag = "1")]
    state: Option<Packed>,
}

impl Call {
    pub(super) fn named(path: &str) -> Option<Self> {
        match path.strip_prefix("/tfplugin")?.rsplit('/').next()? {
            "GetSchema" | "GetProviderSchema" => Some(Self::Schemas),
            "Configure" | "ConfigureProvider" => Some(Self::Configure),
            "OpenEphemeralResource" => Some(Self::Open),
            "PlanResourceChange" => Some(Self::Plan),
            "ApplyResourceChange" => Some(Self::Apply),
            _ => None,
        }
    }
}

impl Heard {
    /// `None` if the call cannot be read.
    pub(super) fn note(
        &mut self,
        provider: &str,
        protocol: u32,
        call: Call,
        question: &[u8],
        answer: &[u8],
    ) -> Option<()> {
        match call {
            Call::Schemas => drop(self.schemas.insert(provider.to_owned(), decode(answer)?)),
            Call::Configure => {
                self.note_endpoints(provider, &value(decode::<Configured>(question)?.config)?)
            }
            Call::Open => {
                let name = decode::<Configured>(question)?.type_name;
                let schema = self.schemas.get(provider)?.ephemerals.get(&name)?;
                let result = value(decode::<Opened>(answer)?.result)?;
                for leaf in schema::leaves(schema, protocol, &result)?
                    .into_iter()
                    .filter(|it| it.is_sensitive)
                {
                    self.secrets.entry(leaf.text).or_insert_with(|| {
                        format!("the {} of an ephemeral {name}", leaf.attribute)
                    });
                }
            }
            Call::Plan | Call::Apply => {
                let ChangeRequest { type_name, config } = decode(question)?;
                let config = value(config)?;
                self.note_endpoints(provider, &config);
                let schema = self.schemas.get(provider)?.resources.get(&type_name)?;
                let leaves = schema::leaves(schema, protocol, &config)?.into_iter();
                let (mut values, stored): (Vec<Leaf>, Vec<Leaf>) =
                    leaves.partition(|it| it.is_write_only);
                values.retain(|value| !stored.iter().any(|it| it.text.contains(value.text.trim())));
                let outcome = match call {
                    Call::Plan => Written::Planned(decode::<Planned>(answer)?.private),
                    _ => Written::Applied(strings_of(&value(decode::<Applied>(answer)?.state)?)),
                };
                if !values.is_empty() {
                    self.writes.push(Write {
                        resource_type: type_name,
                        values,
                        outcome,
                    });
                }
            }
        }
        Some(())
    }

    fn note_endpoints(&mut self, provider: &str, config: &Value) {
        for (block, key) in [("webdav", "base_url"), ("sftp", "host")]
            .into_iter()
            .filter(|_| provider.ends_with("/remotefs"))
        {
            let block = unwrapped(&config[block]);
            match if block.is_ext() {
                block
            } else {
                unwrapped(&block[key])
            } {
                Value::Nil => {}
                address => drop(self.endpoints.insert(address.as_str().map(str::to_owned))),
            }
        }
    }
}

/// A gRPC message follows five bytes. The first says whether it is compressed.
fn decode<M: Message + Default>(body: &[u8]) -> Option<M> {
    match body {
        [] => Some(M::default()),
        [0, _, _, _, _, message @ ..] => M::decode(message).ok(),
        _ => None,
    }
}

fn value(packed: Option<Packed>) -> Option<Value> {
    packed.map_or(Some(Value::Nil), |packed| packed.value())
}

fn strings_of(state: &Value) -> BTreeMap<String, String> {
    let entries = state.as_map().into_iter().flatten();
    entries
        .filter_map(|(key, value)| Some((key.as_str()?.to_owned(), value.as_str()?.to_owned())))
        .collect()
}
