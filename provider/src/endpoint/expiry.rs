//! The warning that a client certificate is in the last tenth of its life.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_certs::{Summary, pem};
use russh::keys::Certificate;

use super::blocks::{EndpointBlocks, ProviderConfig};
use super::credentials::LoginConfig;
use super::text_or_file::normalize;
use crate::framework::{Attr, Diagnostic, Diagnostics};

/// A certificate that cannot be read is passed over. That is an error once it is used.
pub(super) fn warn(config: &ProviderConfig, diagnostics: &Diagnostics) {
    // A block may have its certificate from an entry of `credentials`.
    let mut seen = BTreeSet::new();
    for (owner, login) in logins(config) {
        if let Ok(Some(input)) = login.key_pair.certificate.text_or_file().read()
            && let Some(life) = x509_life(&input.bytes).or_else(|| ssh_life(&input.bytes))
            && is_in_last_tenth(&life)
            && seen.insert(input.bytes)
        {
            let end = humantime::format_rfc3339_seconds(life.end);
            diagnostics.add(Diagnostic::warning(
                format!("the client certificate of {owner} expires at {end}"),
                format!(
                    "After that, no plan or apply can reach its host, and one that is under way \
                     may fail. Get a new one for {}.",
                    input.name
                ),
            ));
        }
    }
}

/// Each login, and what to call its owner.
fn logins(config: &ProviderConfig) -> Vec<(String, &LoginConfig)> {
    let EndpointBlocks { webdav, sftp } = &config.endpoints;
    let jump = sftp.field(|sftp| &sftp.jump);
    let of_blocks = [
        webdav.known().map(|block| &block.login),
        sftp.known().map(|block| &block.hop.login),
        jump.known().map(|block| &block.hop.login),
    ];
    let mut logins = Vec::new();
    for login in of_blocks.into_iter().flatten() {
        logins.push(("the provider".to_owned(), login));
    }
    for (name, entry) in config.credentials.known().into_iter().flatten() {
        if let Attr::Known(entry) = entry {
            logins.push((format!("the credentials {name:?}"), &entry.login));
        }
    }
    logins
}

fn x509_life(text: &[u8]) -> Option<Range<SystemTime>> {
    let summary = Summary::of(pem::certificates(text).ok()?.first()?).ok()?;
    Some(summary.issued_at..summary.not_after)
}

/// `None` also for a certificate that has no start or no end.
fn ssh_life(text: &[u8]) -> Option<Range<SystemTime>> {
    let certificate = Certificate::from_openssh(normalize(text).trim()).ok()?;
    let time = |seconds: u64| {
        let time = UNIX_EPOCH.checked_add(Duration::from_secs(seconds));
        time.filter(|_| seconds > 0)
    };
    Some(time(certificate.valid_after())?..time(certificate.valid_before())?)
}

fn is_in_last_tenth(life: &Range<SystemTime>) -> bool {
    let length = life.end.duration_since(life.start).unwrap_or_default();
    SystemTime::now() >= life.end - length / 10
}
