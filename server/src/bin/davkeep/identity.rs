//! `davkeep enroll` and `davkeep renew`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::Result;
use davkeep_agent::identity::{self, Identity};
use humantime::format_rfc3339_seconds;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn enroll(invitation: &Path, folder: &Path) -> Result<()> {
    let identity = Identity::new(folder);
    identity.enroll(invitation).await?;
    let certificate = identity.certificate()?;
    // The invitation may have made this identity long ago.
    if let Err(error) = identity::check_not_expired(&certificate) {
        tracing::warn!("{error}");
        return Ok(());
    }
    writeln!(
        stdout(),
        "Enrolled as {}. The certificate lasts until {}.",
        certificate.name.unwrap_or_default(),
        format_rfc3339_seconds(certificate.not_after)
    )?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn renew(folder: &Path, force: bool) -> Result<()> {
    let renewal = Identity::new(folder).renew(force).await?;
    if renewal.has_new_authorities {
        writeln!(stdout(), "Updated {}.", folder.join("ca.crt").display())?;
    }
    if renewal.has_new_certificate {
        let end = format_rfc3339_seconds(renewal.certificate.not_after);
        writeln!(stdout(), "Renewed. The certificate lasts until {end}.")?;
    } else {
        let due = format_rfc3339_seconds(identity::due_at(&renewal.certificate));
        writeln!(stdout(), "The certificate is not due until {due}.")?;
    }
    Ok(())
}
