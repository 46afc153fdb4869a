//! An identity's attributes, and what follows from them.

use std::collections::BTreeSet;

use davkeep_client::identities::Invitation;

use crate::endpoint::{self, EndpointBlocks, LocationConfig};
use crate::framework::{Attr, Map, Set, computed, flatten, model, optional, required};
use crate::resource::location;

model! {
    pub(crate) struct IdentityModel {
        name: Attr<String> =
            required("The host's name, which the server's rules know as `cert:NAME`.")
                .checked(check_name),
        groups: Attr<Set<String>> =
            optional("The host's groups. A change takes effect without a new certificate."),
        ttl: Attr<String> =
            optional("How long a new invitation is good for, such as `30m`. The default is `1h`.")
                .checked(endpoint::duration),
        keepers: Attr<Map<String>> =
            optional("A change to this map revokes the host, and makes a new invitation."),
        id: Attr<String> = computed("The enrolment's ID, which each of its certificates carries."),
        invitation: Attr<String> =
            computed("The JSON text that `davkeep enroll` reads. It never changes, and is empty after an import.").sensitive(),
        enrolled: Attr<bool> =
            computed("Whether a host had used the invitation at the last refresh."),
        expires: Attr<String> = computed(
            "When the host's certificate ends (RFC 3339). Until it has enrolled, when the \
             invitation does."
        ),
        recipient: Attr<String> = computed(
            "The host's age public key, for the `recipients` of a sealed file. It is null until the \
             host has enrolled, and once it is revoked. It never becomes another key."
        ),
        endpoint: EndpointBlocks = flatten().without(EndpointBlocks::names().sftp),
    }
}

impl IdentityModel {
    pub(super) fn location(&self) -> LocationConfig {
        location::new(&root(), &self.endpoint)
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub(super) fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub(super) fn groups(&self) -> BTreeSet<String> {
        let groups = self.groups.known().into_iter().flat_map(|set| &set.0);
        groups.filter_map(Attr::known).cloned().collect()
    }

    pub(super) fn set_groups(&mut self, groups: &BTreeSet<String>) {
        if *groups != self.groups() {
            self.groups = Attr::Known(Set(groups.iter().cloned().map(Attr::Known).collect()));
        }
    }

    /// The server's own idea of its address. Terraform drops the private state of a tainted
    /// object, and this is then all that is known.
    pub(super) fn invitation_url(&self) -> Option<String> {
        let invitation: Invitation = serde_json::from_str(self.invitation.as_deref()?).ok()?;
        Some(invitation.url)
    }
}

/// An identity has no path, so it is placed at the endpoint's base.
pub(super) fn root() -> Attr<String> {
    Attr::Known("/".to_owned())
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    davkeep_certs::check_name(name).map_err(|_| {
        "A name has up to 64 lower-case letters, digits and . _ @ -, and starts with a letter or \
         a digit."
            .to_owned()
    })
}
