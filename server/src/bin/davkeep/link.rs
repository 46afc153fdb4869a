//! `davkeep link` and `davkeep links`. They call the running server's link API as `admin`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, ensure};
use davkeep_client::links::{LinkRequest, NewLink};
use serde::Serialize;

use crate::admin::{connect, print_json};
use crate::arguments::{LinkFlags, LinksCommand};

/// What `davkeep link` prints, unless it is asked for a pointer.
#[derive(Serialize)]
struct LinkOutput {
    /// A link with a MAC is later rearmed by its ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    url: Option<String>,
    token: String,
    expires: String,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn link(flags: LinkFlags) -> Result<()> {
    let client = connect(&flags.state.folder()?)?;
    let request = LinkRequest {
        path: flags.path,
        ttl: flags
            .ttl
            .map(|ttl| humantime::format_duration(ttl).to_string()),
        uses: Some(flags.uses),
        in_url: flags.in_url,
        mac: flags.mac,
        from: flags.from,
        request_id: None,
    };
    let created = client.create_link(&request).await?;
    show_warnings(&created);
    if flags.pointer {
        writeln!(stdout(), "{}", created.pointer)?;
        return Ok(());
    }
    print_json(&LinkOutput {
        id: created.link.mac.map(|_| created.link.id),
        url: created.link.url,
        token: created.token,
        expires: created.link.expires,
    })
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn links(command: LinksCommand, state: &Path) -> Result<()> {
    match command {
        LinksCommand::List => print_json(&connect(state)?.list_links().await?),
        LinksCommand::Rearm { id } => {
            check_id(&id)?;
            let rearmed = connect(state)?.rearm_link(&id).await?;
            show_warnings(&rearmed);
            // A machine with a MAC gets a token of its own, so nobody needs to see this one.
            match rearmed.link.mac {
                Some(_) => print_json(&rearmed.link),
                None => print_json(&rearmed),
            }
        }
        LinksCommand::Revoke { id } => {
            check_id(&id)?;
            let was_found = connect(state)?.revoke_link(&id, None).await?;
            ensure!(was_found, "not found");
            Ok(())
        }
    }
}

fn check_id(id: &str) -> Result<()> {
    ensure!(
        !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "a link's id is the hex at the end of its URL"
    );
    Ok(())
}

fn show_warnings(link: &NewLink) {
    for warning in &link.warnings {
        tracing::warn!("{warning}");
    }
}
