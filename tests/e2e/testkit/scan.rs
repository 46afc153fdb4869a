//! The leak scan's command line: what it reads, what it admits to have skipped, and what it costs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::{Result, Secret};
use davkeep_tests::{assert_contains, binary};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::encodings::{gzip, state, zip};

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
        self.stdout.replace(", from ../secret", "")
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

const SECRET: &str = "hunter2&\"hunter2";

#[test]
fn archives_in_values_and_other_character_sets_are_searched() -> Result {
    let mut tar = tar::Builder::new(Vec::new());
    let member = zip("inner", SECRET.repeat(9));
    let mut header = tar::Header::new_gnu();
    header.set_size(member.len() as u64);
    tar.append_data(&mut header, "a.zip", &member[..])?;
    let folder = Folder::new();
    folder
        .write("a.tgz", gzip(tar.into_inner()?))
        .write("state", state(&[STANDARD.encode(member)]));
    let expected = "./a.tgz!a.zip!inner: line 1 (raw)\n./state: a.b.s0 (zip, inside base64)\n";
    assert_eq!(folder.scan(SECRET, ".").leaks(), expected);

    folder.write(
        "state",
        state(&["pass-wörd".to_owned(), STANDARD.encode(b"pass-w\xf6rd")]),
    );
    assert_eq!(
        folder.scan("pass-wo\u{308}rd", "state").leaks(),
        "state: a.b.s0 (raw)\nstate: a.b.s1 (base64)\n"
    );
    Ok(())
}

#[test]
fn a_secret_of_punctuation_alone_is_found_and_an_encoded_name_is_hidden() {
    let folder = Folder::new();
    folder.write("script", "echo\necho '!@#'\\''$^*'");
    assert_eq!(
        folder.scan("!@#'$^*", ".").leaks(),
        "./script: line 2 (reformatted)\n"
    );
    folder.write("hunter2%26%22hunter2.txt", "");
    assert_eq!(
        folder.scan(SECRET, ".").leaks(),
        "./(secret).txt: its name (URL encoding)\n"
    );
}

#[test]
fn pipes_are_read() {
    let folder = Folder::new();
    folder
        .write("../secret", SECRET)
        .write("state", state(&[SECRET.to_owned()]));
    for path in ["/dev/stdin", "-"] {
        let fed_by = |command: &str| {
            folder.shell(&format!(
                "{command} | $LEAKS {path} --secret-file ../secret"
            ))
        };
        assert_contains(fed_by("cat state").leaks(), ": a.b.s0 (raw)");
        assert_contains(
            fed_by("echo clean").assert_clean(),
            "searched 1 file (6 bytes)",
        );
        fed_by("true").assert_fails("it is empty");
    }
}

#[test]
fn what_cannot_be_searched_is_named_and_is_never_clean() -> Result {
    Folder::new()
        .scan(SECRET, ".")
        .assert_fails("nothing was searched");

    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 9].to_vec();
    let xz = b"\xfd7zXZ\0\0\x04 and what it packs".to_vec();
    let deep = (0..20).fold(SECRET.to_owned(), |text, _| STANDARD.encode(text));
    let filler = "a harmless text, but a long one";
    for (content, reason) in [
        (xz.clone(), "xz cannot be opened"),
        (zip("inner", &xz), "xz cannot be opened"),
        (state(&[STANDARD.encode(&xz)]).into(), "xz cannot be opened"),
        (cut(zip("inner", filler)), "zip archive is damaged"),
        (cut(gzip(filler)), "gzip archive is damaged"),
        (
            state(&[STANDARD.encode(cut(gzip(filler)))]).into(),
            "gzip archive is damaged",
        ),
        (deep.into(), "too many times"),
        (
            (0..20).fold(SECRET.into(), |bytes: Vec<u8>, _| gzip(bytes)),
            "too many times",
        ),
    ] {
        let folder = Folder::new();
        folder
            .write("clean", filler)
            .write("odd", content)
            .scan(SECRET, ".")
            .assert_fails(reason);
        assert_contains(
            folder.scan(SECRET, ". --exclude odd").assert_clean(),
            "skipped ./odd: it is excluded",
        );
        assert_contains(
            Secret::from(SECRET)
                .search(folder.path(""))
                .unwrap_err()
                .to_string(),
            reason,
        );
        assert_eq!(
            folder.write("clean", SECRET).scan(SECRET, ".").leaks(),
            "./clean: line 1 (raw)\n"
        );
    }

    let folder = Folder::new();
    folder
        .write("clean", filler)
        .write("../outside/state", SECRET)
        .write(".terraform/providers/binary", SECRET);
    symlink(".", folder.path("loop"))?;
    assert_contains(
        folder.scan(SECRET, ".").assert_clean(),
        "skipped ./.terraform/providers",
    );
    symlink("../outside", folder.path("linked"))?;
    folder
        .scan(SECRET, ".")
        .assert_fails("cannot search ./linked: it links to a folder");
    assert_eq!(
        folder.scan(SECRET, ". linked").leaks(),
        "linked/state: line 1 (raw)\n"
    );
    Ok(())
}

#[test]
fn a_sensitive_value_is_a_leak_with_no_secret_given() {
    let folder = Folder::new();
    folder.write(
        "terraform.tfstate",
        r#"{"version": 4, "terraform_version": "1.15.5", "resources": [{"mode": "managed", "type": "a", "name": "b", "instances": [{
            "attributes": {"result": "hunter2hunter2", "short": "x", "value_wo": null},
            "sensitive_attributes": [[{"type": "get_attr", "value": "result"}], [{"type": "get_attr", "value": "short"}], [{"type": "get_attr", "value": "value_wo"}]]
        }]}]}"#,
    );
    folder.write("../uploads/a", "password: hunter2hunter2");
    for line in [
        "$LEAKS .",
        "$LEAKS . --secrets-in ../uploads",
        "$LEAKS - <terraform.tfstate",
    ] {
        let found = folder.shell(line).leaks();
        assert!(
            found.ends_with(": a.b.result (a sensitive value)\n") && found.lines().count() == 1,
            "{found}"
        );
    }
    folder.shell("$LEAKS . --allow 'a.*.result'").assert_clean();
}

#[test]
fn a_state_in_a_backend_or_in_git_is_never_clean() {
    let folder = Folder::new();
    folder.write(
        ".terraform/terraform.tfstate",
        r#"{"backend": {"type": "s3"}}"#,
    );
    folder
        .scan(SECRET, ".")
        .assert_fails("the state is in the backend \"s3\"");

    let folder = Folder::new();
    folder
        .write("main.tf", "# empty")
        .write("terraform.tfstate", SECRET);
    folder.shell("git init; git add .; git -c user.name=a -c user.email=a@example.test commit -m a; rm *.tfstate");
    folder
        .scan(SECRET, ".")
        .assert_fails("Git's history has a state");
    folder.scan(SECRET, ". --exclude .git").assert_clean();
}

#[test]
fn prefixed_base64_and_the_escapes_of_other_programs_hide_no_secret() {
    let secret = "Xk7p$q%Zr9w`Lm2\"and-some-more-to-fill-three-lines";
    let encoded = STANDARD.encode(secret);
    let prefixed = |prefix: &str| {
        let lines = encoded.as_bytes().chunks(32);
        String::from_iter(lines.map(|line| format!("{prefix}{}\n", str::from_utf8(line).unwrap())))
    };
    for stored in [
        prefixed("# "),
        prefixed("> "),
        prefixed("2026-01-02T03:04:05.678Z [DEBUG] provider: "),
        secret.replace('$', "$$"),
        secret.replace('%', "%%"),
        secret
            .replace('`', "``")
            .replace('$', "`$")
            .replace('"', "`\""),
    ] {
        let found = Folder::new().write("log", &stored).scan(secret, ".");
        assert_eq!(found.code, Some(1), "{stored}");
    }
}

#[test]
fn a_secret_that_is_no_text_is_found() {
    let secret = b"\xff\xfe\x00\x9f raw key \xc3\x28\x80\n";
    let folder = Folder::new();
    folder
        .write("../secret", secret)
        .write("state", state(&[STANDARD.encode(secret)]));
    assert_contains(
        folder.shell("$LEAKS . --secret-file ../secret").leaks(),
        "a.b.s0",
    );
}

#[test]
fn an_upload_that_the_module_spells_out_is_no_secret() {
    let folder = Folder::new();
    folder
        .write("../uploads/motd", "Welcome to the host")
        .write("main.tf", "content = \"Welcome to the host\"");
    assert_contains(
        folder
            .shell("$LEAKS . --secrets-in ../uploads")
            .assert_clean(),
        "counts as no secret",
    );
}

#[test]
fn a_name_cannot_forge_a_line() {
    let folder = Folder::new();
    folder.write(
        "a\nb",
        serde_json::json!({ "c\n\u{1b}[2K": SECRET }).to_string(),
    );
    assert_eq!(
        folder.scan(SECRET, ".").leaks(),
        "./a\\nb: c\\n\\u{1b}[2K (raw)\n"
    );
}

#[test]
fn a_secrets_destination_can_be_excluded() {
    let folder = Folder::new();
    folder.write("files/app/token", SECRET).write("state", "{}");
    for glob in [
        "files",
        "./files/",
        "'files/*'",
        "'files/**'",
        "'**/token'",
        "'tok?n'",
        "files/app/token",
    ] {
        folder
            .scan(SECRET, &format!(". --exclude {glob}"))
            .assert_clean();
        folder
            .scan(SECRET, &format!("\"$PWD\" --exclude {glob}"))
            .assert_clean();
    }
    assert_eq!(
        folder.scan(SECRET, ". --exclude file").leaks(),
        "./files/app/token: line 1 (raw)\n"
    );
    folder
        .scan(SECRET, ". --exclude '*'")
        .assert_fails("nothing was searched");
}

#[test]
fn secrets_come_from_variables_and_folders() {
    let folder = Folder::new();
    folder.write(
        "state",
        state(&[
            "the first".to_owned(),
            "the second".to_owned(),
            "the third".to_owned(),
        ]),
    );
    folder
        .write("uploads/a", "the first")
        .write("uploads/b/c", "the second")
        .write("uploads/none/empty", "");
    let found = folder
        .shell("TOKEN='the third' $LEAKS . --secrets-in uploads --secret-env TOKEN")
        .leaks();
    assert_eq!(
        found,
        "./state: a.b.s0 (raw), from uploads/a\n./state: a.b.s1 (raw), from uploads/b/c\n./state: a.b.s2 (raw), from $TOKEN\n"
    );

    folder
        .shell("$LEAKS . --secrets-in uploads/none")
        .assert_fails("holds no secret");
    folder
        .shell("TOKEN= $LEAKS . --secret-env TOKEN")
        .assert_fails("TOKEN is empty or not set");
    folder
        .shell("$LEAKS . --secret-env hunter2hunter2")
        .assert_fails("give its name");
}

#[test]
fn large_inputs_take_less_than_128_mib() {
    let large: String = (0..24_000_u32)
        .map(|index| STANDARD.encode(Sha256::digest(index.to_le_bytes())))
        .collect();
    let small_objects = format!(
        "[{}{}]",
        r#"{"a":1},"#.repeat((10 << 20) / 8),
        serde_json::json!(SECRET)
    );
    for (secret, content, leaks) in [
        (
            large.as_str(),
            state(&[large.clone(), STANDARD.encode(gzip(&large))]),
            2,
        ),
        (SECRET, small_objects, 1),
        (SECRET, state(&vec![SECRET.to_owned(); 10_000]), 10_000),
    ] {
        let folder = Folder::new();
        folder.write("../secret", secret).write("state", content);
        // The limit covers all that the program allocates, so it aborts if it needs more.
        let scanned = folder.shell("ulimit -d 131072 && $LEAKS . --secret-file ../secret");
        assert_eq!(scanned.leaks().lines().count(), leaks);
    }
}

#[test]
fn neighbours_and_other_scripts_hide_no_secret() {
    let utf16 = |text: &str| {
        STANDARD.encode(
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>(),
        )
    };
    for (secret, stored) in [
        (
            "4fXk7pq&Zr9wLm2",
            r#"{"a":"100%4fXk7pq\u0026Zr9wLm2"}"#.to_owned(),
        ),
        (
            "Xk7pq&Zr9wLm2%",
            r#"{"a":"Xk7pq\u0026Zr9wLm2%db"}"#.to_owned(),
        ),
        ("пароль\nсекретный", utf16("пароль\n\nсекретный")),
        (
            "Größe-9€-Xk7pq",
            r#""Gr\xF6\xDFe-9\u20AC-Xk7pq""#.to_owned(),
        ),
        ("Xk7p\u{a0}é\u{9b}Zr9w", r#""Xk7p\_é\x9BZr9w""#.to_owned()),
        ("Xk7pq_Zr9w&Lm2", r"Xk7pq\_Zr9w\&Lm2".to_owned()),
    ] {
        assert_contains(
            Folder::new()
                .write("state", state(&[stored]))
                .scan(secret, ".")
                .leaks(),
            "a.b.s0",
        );
    }
}

#[test]
fn a_linked_module_is_searched_and_machine_code_is_no_damaged_archive() -> Result {
    let folder = Folder::new();
    folder.write(
        "program",
        b"\x7fELF\0\0\0\0\0\0\x1f\x8b\x08\0\0\0\0\0\0\x03\xff\xff\xff\xff\xff\xff\xff\xff",
    );
    folder
        .write("../module/main.tf", "")
        .write(".terraform/modules/modules.json", "{}");
    symlink(
        folder.path("../module"),
        folder.path(".terraform/modules/it"),
    )?;
    folder.scan(SECRET, ".").assert_clean();
    assert_contains(
        folder
            .write("../module/main.tf", SECRET)
            .scan(SECRET, ".")
            .leaks(),
        "modules/it/main.tf",
    );
    Ok(())
}
