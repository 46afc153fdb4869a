//! Runs `davkeep-leaks` on a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use davkeep_tests::{assert_contains, binary};
use tempfile::TempDir;

/// A folder to scan, next to a file for the secret.
pub(super) struct Folder(TempDir);

#[derive(Debug)]
pub(super) struct Scanned {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    pub(super) fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::create_dir(folder.path("")).unwrap();
        folder
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("work").join(name)
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub(super) fn scan(&self, secret: &str, arguments: &str) -> Scanned {
        self.write("../secret", secret)
            .shell(&format!("$LEAKS {arguments} --secret-file ../secret"))
    }

    /// Runs a script in which `$LEAKS` is the program.
    pub(super) fn shell(&self, script: &str) -> Scanned {
        let mut command = Command::new("sh");
        command
            .args(["-c", &script.replace("$LEAKS", "\"$LEAKS\"")])
            .current_dir(self.path(""));
        let output = command
            .env("LEAKS", binary("davkeep-leaks"))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Scanned {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Scanned {
    #[track_caller]
    pub(super) fn leaks(self) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        self.stdout
    }

    /// Returns what it said about the scan.
    #[track_caller]
    pub(super) fn assert_clean(self) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(0), ""), "{self:?}");
        self.stderr
    }

    #[track_caller]
    pub(super) fn assert_fails(self, reason: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{self:?}");
        assert_contains(&self.stderr, reason);
        assert!(!self.stderr.contains("hunter2"));
    }
}
