//! The attributes of the `webdav` block, and what it inherits.

use std::collections::BTreeMap;

use davkeep_client::environment::{Invalid, Variable};

use crate::endpoint::address::EndpointUrl;
use crate::endpoint::attributes::{fields_of, inherit, unverified};
use crate::endpoint::credentials::{Credentials, HttpAuth, LoginConfig};
use crate::endpoint::timeouts::TimeoutConfig;
use crate::framework::{
    Attr, Attribute, BlockKind, Declaration, Diagnostic, Kind, Model, Result, Value, flatten,
    model, optional, required,
};

model! {
    pub(crate) struct WebdavBlock for block {
        base_url: Attr<String> = base_url(block),
        allow_insecure_http: Attr<bool> =
            optional("Send a password, inline content or a secret file over `http://` to a host other than loopback."),
        http: HttpAuth = flatten(),
        login: LoginConfig = flatten(),
        timeouts: TimeoutConfig = flatten(),
        unverified: Attr<bool> = unverified(block),
    }
}

impl WebdavBlock {
    pub(in crate::endpoint) fn validate(&self) -> Result<()> {
        self.http.ca.text_or_file().validate()?;
        self.login.key_pair.validate()
    }

    /// `None` while the address is unknown.
    pub(in crate::endpoint) fn address(&self) -> Result<Option<EndpointUrl>> {
        let Some(url) = self.base_url.as_deref() else {
            return Ok(None);
        };
        match EndpointUrl::from_http_url(url) {
            Ok(address) => Ok(Some(address)),
            Err(reason) => Err(Diagnostic::error("invalid base_url", reason)),
        }
    }

    /// Completes the provider's block from its `credentials` entry, and then from the environment.
    pub(in crate::endpoint) fn complete_for_provider(
        &mut self,
        credentials: &Attr<Credentials>,
        environment: &Self,
    ) {
        self.inherit_credentials(credentials);
        if !self.is_plain_http() {
            self.login.key_pair.inherit(&environment.login.key_pair);
        }
        inherit(&mut self.base_url, &environment.base_url);
        inherit(
            &mut self.allow_insecure_http,
            &environment.allow_insecure_http,
        );
        self.http.inherit(&environment.http);
        self.login.inherit_username_and_password(&environment.login);
        self.timeouts.inherit(&environment.timeouts);
    }

    /// Completes a resource's block from its `credentials` entry, and then from the provider's
    /// block. The provider's password is not inherited, because it is meant for one host only.
    pub(in crate::endpoint) fn complete_for_resource(
        &mut self,
        credentials: &Attr<Credentials>,
        provider: &Self,
    ) {
        let has_own_identity =
            !credentials.is_null() || self.login.key_pair.has_certificate_or_key();
        self.inherit_credentials(credentials);
        if !has_own_identity && !self.is_plain_http() {
            self.login.key_pair.inherit(&provider.login.key_pair);
        }
        inherit(&mut self.http.ca, &provider.http.ca);
        self.timeouts.inherit(&provider.timeouts);
    }

    /// Whether others could read what is sent to `base`, and the user has not accepted that.
    pub(in crate::endpoint) fn exposes_secrets(&self, base: &EndpointUrl) -> bool {
        base.is_plain_http() && !base.is_loopback && self.allow_insecure_http.get() != Some(true)
    }

    fn inherit_credentials(&mut self, credentials: &Attr<Credentials>) {
        let credentials = fields_of(credentials);
        self.http.inherit(&credentials.http);
        self.login.key_pair.inherit(&credentials.login.key_pair);
        self.login.inherit_username_and_password(&credentials.login);
    }

    fn is_plain_http(&self) -> bool {
        matches!(self.address(), Ok(Some(address)) if address.is_plain_http())
    }
}

/// The provider may leave it out, because it can come from the environment.
fn base_url(block: BlockKind) -> Declaration<String> {
    let description =
        "The folder that paths start from, such as `https://files.example.test/team`.";
    let declaration = match block {
        BlockKind::Provider => optional(description),
        _ => required(description),
    };
    declaration.checked(EndpointUrl::from_http_url)
}

/// The block that the `REMOTEFS_*` variables describe. There is one for each attribute.
pub(in crate::endpoint) fn block_from_environment() -> Result<WebdavBlock> {
    let mut values = BTreeMap::new();
    for attribute in WebdavBlock::attributes(BlockKind::Provider) {
        let value = read_variable(&attribute).map_err(|Invalid { variable, reason }| {
            Diagnostic::error(format!("invalid {variable}"), reason)
        })?;
        values.extend(value.map(|value| (attribute.name.to_owned(), value)));
    }
    Ok(WebdavBlock::from_object(Value::Map(values)))
}

fn read_variable(attribute: &Attribute) -> std::result::Result<Option<Value>, Invalid> {
    let variable = Variable::of(attribute.name);
    for other in &attribute.other_names {
        let misspelled = Variable::of(other.name);
        if misspelled.text()?.is_some() {
            return Err(misspelled.invalid(format!("This variable is called {}.", variable.name())));
        }
    }
    let value = match attribute.kind {
        Kind::Bool => variable.flag()?.map(Value::Bool),
        // The attribute's own check refuses other text, and says which numbers it takes.
        Kind::Number => variable
            .text()?
            .map(|text| text.parse().map_or(Value::String(text), Value::Number)),
        _ => variable.text()?.map(Value::String),
    };
    if let Some(value) = &value {
        attribute
            .check(value)
            .map_err(|reason| variable.invalid(reason))?;
    }
    Ok(value)
}
