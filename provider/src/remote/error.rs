pub(crate) use davkeep_client::Retry;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Its caller says which one, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    /// What to do about it, in whole sentences.
    pub advice: String,
    pub(crate) retry: Retry,
    /// The HTTP status that caused it. SFTP uses the status that means the same.
    pub(crate) status: Option<u16>,
    /// The write failed, but the host may have stored the file.
    pub(crate) may_have_landed: bool,
}

impl Error {
    pub(crate) fn new(cause: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            cause: cause.to_string(),
            advice: advice.into(),
            retry: Retry::Never,
            status: None,
            may_have_landed: false,
        }
    }

    /// An error that another attempt may not have.
    pub(crate) fn temporary(cause: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            retry: Retry::Soon,
            ..Self::new(cause, advice)
        }
    }

    /// The host does not let this client do that.
    pub(crate) fn forbidden(cause: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            status: Some(403),
            ..Self::new(cause, advice)
        }
    }

    pub(crate) fn refused_login(cause: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            status: Some(401),
            ..Self::new(cause, advice)
        }
    }

    pub(crate) fn is_refused_login(&self) -> bool {
        self.status == Some(401)
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.retry != Retry::Never
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    pub(crate) fn needs_davkeep() -> Self {
        Self::new(
            "boot links, identities and rollouts need a davkeep server, and this is another",
            "Point this block at davkeep, started with --boot-listen.",
        )
    }

    pub(crate) fn local(cause: std::io::Error) -> Self {
        Self::new(
            cause,
            "Apply again when nothing is writing to the local file.",
        )
    }

    pub(crate) fn exists() -> Self {
        Self::new(
            "a file is already there, and overwrite is false",
            "Import the file, remove it, or set overwrite = true.",
        )
    }

    /// A secret without a mode of its own would replace a file that has `mode`.
    pub(crate) fn open_to_others(mode: u32) -> Self {
        Self::new(
            format!("it is a secret, and its mode on the host, {mode:04o}, lets others in"),
            "Nothing was written. Set permissions to the mode that it should have, such as \
             \"0600\". If the file has an ACL, the group's bits are its mask, and a write over \
             SFTP keeps no ACL: set group too, or give the folder a default ACL.",
        )
    }

    pub(crate) fn is_directory() -> Self {
        Self::new(
            "it is a directory",
            "Choose another path, or remove the directory.",
        )
    }

    pub(crate) fn is_file() -> Self {
        Self::new(
            "a file is where a directory should be",
            "Choose another path, or remove the file.",
        )
    }
}
