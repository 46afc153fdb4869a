//! Runs the user's program that adds and removes the TXT records of DNS-01.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use super::error::BoxError;

const TIMEOUT: Duration = Duration::from_secs(15 * 60);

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
    let problem = match tokio::time::timeout(TIMEOUT, command.status()).await {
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
