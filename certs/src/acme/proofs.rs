//! The answers to a CA's challenges: TLS-ALPN-01, HTTP-01, and DNS-01 through the user's hook.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension};
use rustls::ServerConfig;
use rustls::server::ClientHello;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::error::BoxError;
use crate::crypto::{crypto, new_key};
use crate::tls;

/// The protocol that a TLS-ALPN-01 validator offers. No HTTP may be served on such a connection.
pub const ALPN: &[u8] = b"acme-tls/1";

const HOOK_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// What the listeners present to a validator while a challenge is open.
#[derive(Default)]
pub struct Proofs {
    tls_by_name: Mutex<HashMap<String, Arc<ServerConfig>>>,
    http_by_token: Mutex<HashMap<String, String>>,
}

impl Proofs {
    /// The configuration for a TLS-ALPN-01 validator. It is `None` for every other client.
    pub fn tls(&self, hello: &ClientHello) -> Option<Arc<ServerConfig>> {
        if !hello.alpn()?.eq([ALPN]) {
            return None;
        }
        let name = hello.server_name()?;
        self.tls_by_name.lock().get(name).cloned()
    }

    /// The body to send to an HTTP-01 validator that asks for `path`.
    pub fn http(&self, path: &str) -> Option<String> {
        let token = path.strip_prefix("/.well-known/acme-challenge/")?;
        self.http_by_token.lock().get(token).cloned()
    }

    pub(super) fn add_tls(&self, name: &str, digest: &[u8]) -> Result<(), BoxError> {
        let key = new_key()?;
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
        let certificate = params.self_signed(&key)?;
        let key = crypto().key_provider.load_private_key(key.into())?;
        let pair = CertifiedKey::new(vec![certificate.into()], key);

        let mut config = tls::server()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        self.tls_by_name
            .lock()
            .insert(name.to_owned(), Arc::new(config));
        Ok(())
    }

    pub(super) fn add_http(&self, token: &str, key_authorization: &str) {
        self.http_by_token
            .lock()
            .insert(token.to_owned(), key_authorization.to_owned());
    }

    pub(super) fn clear(&self) {
        self.tls_by_name.lock().clear();
        self.http_by_token.lock().clear();
    }
}

/// Runs `HOOK add|remove RECORD VALUE`, without a shell.
///
/// The hook's output is discarded, since it may hold the key of the DNS host.
pub(super) async fn run_dns_hook(
    hook: &Path,
    action: &str,
    name: &str,
    value: &str,
) -> Result<(), BoxError> {
    let mut command = tokio::process::Command::new(hook);
    command
        .args([action, &format!("_acme-challenge.{name}"), value])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let problem = match tokio::time::timeout(HOOK_TIMEOUT, command.status()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        // A shell that wraps the program reports a signal as a status above 128.
        Ok(Ok(status)) if status.code().is_none_or(|code| code > 128) => format!(
            "{status}. Under davkeep's systemd unit, Node and other runtimes that compile code \
             need MemoryDenyWriteExecute=no"
        ),
        Ok(Ok(status)) => format!("{status}. Its output is not kept, so run it by hand to see why"),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it took more than 15 minutes".to_owned(),
    };
    let hook = hook.display();
    Err(format!("dns_hook {hook} failed to {action} the record for {name}: {problem}").into())
}
