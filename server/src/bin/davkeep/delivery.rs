//! `davkeep hosts`.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use davkeep_client::hosts::{HostStatus, HostsQuery};
use davkeep_client::{Api, Error, Https, Retry, environment};
use tokio::time::{Instant, sleep, timeout};

use crate::admin::{self, print_json};
use crate::arguments::HostsFlags;

/// How long one request of `--wait` is held. The progress is shown that often.
const HOLD: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How long after the end of `--wait` an answer may still come.
const PATIENCE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn hosts(flags: HostsFlags) -> Result<()> {
    let query = HostsQuery {
        hosts: Some(flags.names.clone()).filter(|names| !names.is_empty()),
        ..HostsQuery::default()
    };
    let api = connect(&flags)?;
    let hosts = match flags.wait {
        Some(limit) => wait(api, &flags, &query, limit).await?,
        None => api.hosts(&query, Duration::ZERO).await?,
    };
    if flags.json {
        print_json(&hosts)?;
    } else {
        print_table(&hosts)?;
        print_invited(&flags, query).await?;
    }
    if flags.wait.is_some() {
        ensure!(
            !hosts.is_empty(),
            "no host that this client may see has enrolled{}",
            String::from_iter(flags.names.iter().map(|name| format!(" in {name}")))
        );
        let behind = hosts.iter().filter(|host| !host.is_current());
        let behind: Vec<String> = behind.map(|host| format!("\n  {host}")).collect();
        ensure!(
            behind.is_empty(),
            "{} of {} host(s) are not current:{}",
            behind.len(),
            hosts.len(),
            behind.concat()
        );
    }
    Ok(())
}

fn connect(flags: &HostsFlags) -> Result<Api> {
    if flags.state.state.is_none()
        && let Some((url, options)) = environment::server()?
    {
        return Ok(Api::new(Https::new(
            &url.origin().ascii_serialization(),
            options,
        )?));
    }
    admin::connect(&flags.state.folder()?)
}

/// It rides out a restart of the server, even on another port.
async fn wait(
    mut api: Api,
    flags: &HostsFlags,
    query: &HostsQuery,
    limit: Duration,
) -> Result<Vec<HostStatus>> {
    let deadline = Instant::now() + limit;
    let show = |line: &str| {
        if stderr().is_terminal() {
            let _ = write!(stderr(), "\r\x1b[K{line}");
        }
    };
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let answer = timeout(left + PATIENCE, api.hosts(query, HOLD.min(left))).await;
        let is_over = Instant::now() >= deadline;
        show("");
        match answer.unwrap_or(Err(Error::Idle(left + PATIENCE))) {
            Ok(hosts) => {
                let current = hosts.iter().filter(|host| host.is_current()).count();
                if is_over || (current == hosts.len() && current > 0) {
                    return Ok(hosts);
                }
                show(&format!(
                    "{current} of {} host(s) are current; {} s left",
                    hosts.len(),
                    left.as_secs()
                ));
                if hosts.is_empty() || left < HOLD {
                    sleep(PAUSE_AFTER_FAILURE.min(left)).await;
                }
            }
            Err(error) if is_over || error.retry() == Retry::Never => bail!(error),
            Err(_) => {
                show("waiting for the server");
                sleep(PAUSE_AFTER_FAILURE).await;
                api = connect(flags).unwrap_or(api);
            }
        }
    }
}

fn print_table(hosts: &[HostStatus]) -> Result<()> {
    let mut rows = vec![["NAME", "STATE", "GROUPS", "SEEN", "AGENT", "CAUSE"].map(str::to_owned)];
    let or_dash = |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or("-".to_owned());
    for host in hosts {
        rows.push([
            host.name.clone(),
            host.state.to_string(),
            or_dash(Some(Vec::from_iter(host.groups.iter().cloned()).join(","))),
            or_dash(host.last_seen.as_deref().and_then(age)),
            or_dash(host.agent.clone()),
            host.error.clone().unwrap_or_default(),
        ]);
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; 6] = std::array::from_fn(|column| width(column).unwrap_or(0).min(40));
    let mut out = stdout().lock();
    for row in &rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}

/// They have no state, but a machine whose first boot has failed is among them.
async fn print_invited(flags: &HostsFlags, mut query: HostsQuery) -> Result<()> {
    query.invited = true;
    let invited = connect(flags)?.hosts(&query, Duration::ZERO).await?;
    let names: Vec<String> = invited.into_iter().map(|host| host.name).collect();
    if !names.is_empty() {
        writeln!(
            stdout(),
            "\nInvited, and never enrolled: {}",
            names.join(", ")
        )?;
    }
    Ok(())
}

/// In its largest unit, such as `3m ago`.
fn age(time: &str) -> Option<String> {
    let age = SystemTime::now().duration_since(humantime::parse_rfc3339(time).ok()?);
    let text = humantime::format_duration(Duration::from_secs(age.unwrap_or_default().as_secs()))
        .to_string();
    Some(match text.split(' ').next()? {
        "0s" | "1s" => "now".to_owned(),
        largest => format!("{largest} ago"),
    })
}
