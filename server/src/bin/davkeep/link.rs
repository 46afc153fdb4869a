//! `davkeep link` and `davkeep links`: `admin`'s client for the running server's link API.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use davkeep::Connection;
use davkeep_certs::tls;
use reqwest::Method;

use serde_json::{Value, json};

use crate::arguments::{LinkFlags, LinksCommand};

pub(crate) fn link(flags: LinkFlags) -> Result<()> {
    let ttl = flags
        .ttl
        .map(|ttl| humantime::format_duration(ttl).to_string());
    let wish =
        json!({ "path": flags.path, "ttl": ttl, "uses": flags.uses, "in_url": flags.in_url });
    let link: Value = serde_json::from_str(&call(
        &flags.state.folder()?,
        Method::POST,
        "",
        wish.to_string(),
    )?)?;
    match link["pointer"].as_str().filter(|_| flags.pointer) {
        Some(pointer) => writeln!(stdout(), "{pointer}")?,
        None => writeln!(
            stdout(),
            "{:#}",
            json!({ "url": link["url"], "token": link["token"], "expires": link["expires"] })
        )?,
    }
    Ok(())
}

pub(crate) fn links(command: LinksCommand, state: &Path) -> Result<()> {
    match command {
        LinksCommand::List => {
            let links: Value = serde_json::from_str(&call(state, Method::GET, "", String::new())?)?;
            Ok(writeln!(stdout(), "{links:#}")?)
        }
        LinksCommand::Revoke { id } => {
            ensure!(
                !id.is_empty() && id.chars().all(|it| it.is_ascii_hexdigit()),
                "a link's id is the hex at the end of its URL"
            );
            call(state, Method::DELETE, &format!("/{id}"), String::new()).map(drop)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn call(state: &Path, method: Method, suffix: &str, body: String) -> Result<String> {
    let server = Connection::to_running(state)?;
    let tls = tls::client_from_files(&server.ca, Some((&server.client_cert, &server.client_key)))?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .timeout(std::time::Duration::from_secs(30))
        .build()?;
    let request = client
        .request(method, format!("{}/.davkeep/links{suffix}", server.url))
        .body(body);
    let response = request
        .send()
        .await
        .context("cannot reach the running server")?;
    let (status, text) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{}", text.trim());
    Ok(text)
}
