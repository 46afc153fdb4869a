//! Looks up users and groups by name, because SFTP sets owners by number.

use tokio::sync::OnceCell;

use super::connection::Connection;
use crate::remote::error::{Error, Result};
use crate::remote::ownership::Account;
use crate::remote::path::RemotePath;

/// The host's `/etc/passwd` and `/etc/group`, once they have been read.
#[derive(Default)]
pub(super) struct Accounts {
    users: OnceCell<String>,
    groups: OnceCell<String>,
}

impl Accounts {
    pub(super) async fn id_of(
        &self,
        connection: &Connection,
        account: Account,
        name: &str,
    ) -> Result<u32> {
        let (cache, file, attribute) = match account {
            Account::User => (&self.users, "/etc/passwd", "owner = { uid = ... }"),
            Account::Group => (&self.groups, "/etc/group", "group = { gid = ... }"),
        };
        let advice = format!("SFTP sets owners by number. Give the number instead: {attribute}");
        let read = async || {
            // A failure to connect must not be reported as a file that cannot be read.
            connection.session().await?;
            let path: RemotePath = file.parse().unwrap_or_default();
            let mut bytes = Vec::new();
            match connection.download(&path, &mut bytes).await {
                Ok(true) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
                Err(error) if error.is_temporary() => Err(error),
                _ => Err(Error::new(
                    format!("the host's {file} cannot be read to look up {name:?}"),
                    &advice,
                )),
            }
        };
        let text = cache.get_or_try_init(read).await?;
        text.lines()
            .find_map(|line| id_in_line(line, name))
            .ok_or_else(|| Error::new(format!("the host's {file} has no {name:?}"), &advice))
    }
}

/// A line of either file starts with `name:password:id`.
fn id_in_line(line: &str, name: &str) -> Option<u32> {
    let after_name = line.strip_prefix(name)?.strip_prefix(':')?;
    let id = after_name.split(':').nth(1)?;
    id.parse().ok()
}
