//! The leak scan finds secrets that really are stored.

use std::fs;
use std::io::Write;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use davkeep_testkit::{Result, Secret, every_cli};
use davkeep_tests::{assert_contains, bed, binary};
use sha2::{Digest, Sha256};

const SECRET: &str = "p<ss \"wörd\"/?>~ & 100%+";

every_cli!(resources_that_store_a_secret_are_caught);

fn resources_that_store_a_secret_are_caught() -> Result {
    let bed = bed("leaky")?;
    let plan = bed.set_var("secret", SECRET).plan([])?;
    bed.step([]).apply_saved(&plan)?;

    let report: String = bed
        .leaks(SECRET)?
        .iter()
        .map(|leak| format!("{leak}\n"))
        .collect();
    for part in [
        "terraform.tfstate: local_sensitive_file.it.content (raw)",
        "terraform.tfstate: terraform_data.it.input",
        ".tfplan!tfplan",
        "work/secret.txt",
    ] {
        assert_contains(&report, part);
    }
    assert!(
        !report.contains("wörd")
            && !report.contains("content_sha")
            && !report.contains("remotefs_file"),
        "{report}"
    );

    let report: String = bed
        .leaks(Secret::from(SECRET).with_digests())?
        .iter()
        .map(|leak| format!("{leak}\n"))
        .collect();
    for part in [
        "content_md5 (MD5 as hex)",
        "content_sha1 (SHA-1 as hex)",
        "content_base64sha256 (SHA-256 as base64)",
        "remotefs_file.unsalted.private (SHA-512 as hex, inside base64)",
    ] {
        assert_contains(&report, part);
    }
    Ok(())
}

#[test]
fn a_secret_is_found_inside_every_encoding() -> Result {
    let nested = |text: &str| STANDARD.encode(format!("{{\"key\": \"{text}\"}}"));
    let wrapped: String = STANDARD
        .encode(format!("{}{SECRET}{}", "x".repeat(45), "y".repeat(80)))
        .as_bytes()
        .chunks(76)
        .map(|line| format!("{}\n", str::from_utf8(line).unwrap()))
        .collect();
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("inner", zip::write::SimpleFileOptions::default())
        .unwrap();
    zip.write_all(SECRET.repeat(50).as_bytes())?;
    let mut cases: Vec<Vec<u8>> = vec![
        r#"log: "p\u003css \"wörd\"/?\u003e~ \u0026 100%+""#.into(),
        r#"{"a": "p<ss \"w\u00f6rd\"\/?>~ & 100%+"}"#.into(),
        "?a=p%3css+%22w%C3%B6rd%22/%3F%3E~+%26+100%25%2B".into(),
        "p%3Css%20%22w%C3%B6rd%22%2F%3F%3E%7E%20&%20100%25+".into(),
        hex::encode_upper(SECRET).into(),
        nested(&nested(&nested(&hex::encode(SECRET)))).into(),
        wrapped.into(),
        zip.finish().unwrap().into_inner(),
    ];
    for padding in ["", "a", "ab"] {
        cases.extend([
            STANDARD.encode(format!("{padding}{SECRET}z")).into(),
            format!("x{}", URL_SAFE_NO_PAD.encode(format!("{padding}{SECRET}"))).into(),
        ]);
    }
    let folder = tempfile::tempdir()?;
    for case in cases {
        fs::write(folder.path().join("file"), &case)?;
        assert_eq!(
            Secret::from(SECRET).search(folder.path())?.len(),
            1,
            "{}",
            String::from_utf8_lossy(&case)
        );
        assert_eq!(
            Secret::from(SECRET.replace("wörd", "word")).search(folder.path())?,
            []
        );
    }
    Ok(())
}

#[test]
fn the_command_exits_0_when_clean_1_on_a_leak_and_2_on_an_error() -> Result {
    let folder = tempfile::tempdir()?;
    let scan = |arguments: &[&str]| {
        let output = Command::new(binary("davkeep-leaks"))
            .current_dir(&folder)
            .args(arguments)
            .output()
            .unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    fs::write(folder.path().join("secret"), "\u{feff}hunter2hunter2\r\n")?;
    fs::write(
        folder.path().join("state"),
        format!(
            "{{\"id\": \"{}\"}}",
            hex::encode(Sha256::digest("hunter2hunter2"))
        ),
    )?;
    assert_eq!(
        scan(&[".", "--secret-file", "secret", "--digests=false"]),
        (0, String::new())
    );
    assert_eq!(
        scan(&[".", "--secret-file", "secret"]),
        (1, "./state: id (SHA-256 as hex), from secret\n".into())
    );

    fs::write(
        folder.path().join("hunter2hunter2.json"),
        r#"{"hunter2hunter2": "hunter2hunter2"}"#,
    )?;
    assert_eq!(
        scan(&[".", "--secret-file", "secret", "--exclude", "state"]),
        (
            1,
            "./(secret).json: its name (raw), from secret\n./(secret).json: (secret) (raw), from secret\n".into()
        )
    );

    fs::write(folder.path().join("empty"), "\n")?;
    for arguments in [
        &[".", "--secret-file", "absent"][..],
        &["absent", "--secret-file", "secret"],
        &[".", "--secret-file", "empty"],
        &["."],
    ] {
        assert_eq!(scan(arguments).0, 2, "{arguments:?}");
    }
    Ok(())
}
