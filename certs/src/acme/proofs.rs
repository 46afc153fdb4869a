//! Answers to a CA's challenges.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rcgen::{CertificateParams, CustomExtension};
use rustls::ServerConfig;
use rustls::server::ClientHello;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::Failure;
use crate::{new_key, tls};

/// The protocol that a TLS-ALPN-01 validator offers. No HTTP may be served on such a connection.
pub const ALPN: &[u8] = b"acme-tls/1";
const HOOK_LIMIT: Duration = Duration::from_secs(900);

/// What the listeners show to a validator, while a challenge is open.
#[derive(Default)]
pub struct Proofs(Mutex<Open>);

#[derive(Default)]
struct Open {
    by_name: HashMap<String, Arc<ServerConfig>>,
    by_token: HashMap<String, String>,
}

impl Proofs {
    /// The configuration for a TLS-ALPN-01 validator; `None` for every other client.
    pub fn tls(&self, hello: &ClientHello) -> Option<Arc<ServerConfig>> {
        hello
            .alpn()?
            .eq([ALPN])
            .then(|| self.open().by_name.get(hello.server_name()?).cloned())?
    }

    /// The body for an HTTP-01 validator's request for `path`.
    pub fn http(&self, path: &str) -> Option<String> {
        self.open()
            .by_token
            .get(path.strip_prefix("/.well-known/acme-challenge/")?)
            .cloned()
    }

    pub(super) fn offer_tls(&self, name: &str, digest: &[u8]) -> Result<(), Failure> {
        let (key, mut params) = (new_key()?, CertificateParams::new([name.to_owned()])?);
        params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
        let certificate = params.self_signed(&key)?;
        let pair = CertifiedKey::new(
            vec![certificate.into()],
            tls::crypto().key_provider.load_private_key(key.into())?,
        );
        let mut config = tls::server()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        self.open()
            .by_name
            .insert(name.to_owned(), Arc::new(config));
        Ok(())
    }

    pub(super) fn offer_http(&self, token: &str, authorization: &str) {
        self.open()
            .by_token
            .insert(token.to_owned(), authorization.to_owned());
    }

    pub(super) fn withdraw(&self) {
        *self.open() = Open::default();
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `HOOK add|remove RECORD VALUE`, without a shell. Its output is not kept, since it may hold the DNS host's key.
pub(super) async fn run_hook(
    hook: &Path,
    action: &str,
    name: &str,
    value: &str,
) -> Result<(), Failure> {
    let mut command = tokio::process::Command::new(hook);
    command.args([action, &format!("_acme-challenge.{name}"), value]);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let problem = match tokio::time::timeout(HOOK_LIMIT, command.status()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        // A shell that wraps the program reports a signal as a status above 128.
        Ok(Ok(status)) if status.code().is_none_or(|code| code > 128) => format!(
            "{status}. Under davkeep's systemd unit, Node and other runtimes that compile code need MemoryDenyWriteExecute=no"
        ),
        Ok(Ok(status)) => format!("{status}. Its output is not kept, so run it by hand to see why"),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it took more than 15 minutes".to_owned(),
    };
    Err(format!(
        "dns_hook {} failed to {action} the record for {name}: {problem}",
        hook.display()
    )
    .into())
}
