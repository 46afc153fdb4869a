//! Reads an invitation. No error here quotes the file, because it holds the token.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davkeep_certs::pem;
use davkeep_client::identities::Invitation;
use davkeep_disk::text;
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use url::Url;

/// An invitation whose fields can be used. It has no `Debug`, because of the token.
pub(super) struct CheckedInvitation {
    pub(super) name: String,
    pub(super) token: String,
    /// It tells invitations apart, and may be stored.
    pub(super) digest: String,
    pub(super) url: String,
    pub(super) enroll_url: String,
    pub(super) authorities: Vec<CertificateDer<'static>>,
}

/// `-` is standard input.
pub(super) fn read(path: &Path) -> Result<CheckedInvitation> {
    if path != Path::new("-") {
        return parse(&text::read(path)?)
            .with_context(|| format!("cannot use the invitation in {}", path.display()));
    }
    read_standard_input().context("cannot use the invitation on standard input")
}

fn read_standard_input() -> Result<CheckedInvitation> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    parse(&text::decode(&bytes).context("its encoding is unknown; save it as UTF-8")?)
}

fn parse(text: &str) -> Result<CheckedInvitation> {
    match text.trim_start().chars().next() {
        Some('{') => {}
        Some('"') => bail!("it is in quotes; with `terraform output`, add `-raw`"),
        Some(_) => bail!("it is not the JSON that `davkeep cert invite` prints"),
        None => bail!("it is empty"),
    }
    let invitation: Invitation = serde_json::from_str(text).map_err(describe)?;
    let token = invitation.token.trim();
    ensure!(!token.is_empty(), "its `token` is empty");
    Ok(CheckedInvitation {
        name: invitation.name.trim().to_owned(),
        token: token.to_owned(),
        digest: hex::encode(Sha256::digest(token)),
        url: base_url("url", &invitation.url)?,
        enroll_url: base_url("enroll_url", &invitation.enroll_url)?,
        authorities: pem::certificates(invitation.ca.as_bytes()).context("its `ca` is unusable")?,
    })
}

/// serde's own message may quote a value.
fn describe(error: serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let fault = if error.is_eof() {
        "it is cut short".to_owned()
    } else if message.starts_with("missing field") || message.starts_with("duplicate field") {
        message
    } else {
        format!(
            "line {} is wrong at column {}",
            error.line(),
            error.column()
        )
    };
    anyhow!("{fault}; copy all that `davkeep cert invite` prints, unchanged")
}

fn base_url(field: &str, text: &str) -> Result<String> {
    let url = Url::parse(text).with_context(|| format!("its `{field}` is not a URL"))?;
    ensure!(
        url.scheme() == "https",
        "its `{field}` must start with https://"
    );
    ensure!(
        !url.authority().contains('@') && url.query().is_none() && url.fragment().is_none(),
        "its `{field}` must have no user, query or fragment"
    );
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
