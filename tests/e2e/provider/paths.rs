//! Paths as people type them, and what `validate` refuses.

use davkeep_testkit::{Result, every_cli};
use davkeep_tests::{Fails, assert_contains, bed};
use serde_json::json;

use super::AWKWARD;

every_cli!(
    awkward_names_arrive_as_typed,
    validate_points_at_each_bad_attribute
);

fn awkward_names_arrive_as_typed() -> Result {
    let bed = bed("many")?;
    let paths = |start: &str| {
        json!(
            AWKWARD
                .iter()
                .map(|name| ((*name).to_owned(), json!(format!("{start}{name}/{name}"))))
                .collect::<serde_json::Map<_, _>>()
        )
    };
    let base = format!("{}/the%20base", bed.server().url());
    bed.set_env("REMOTEFS_BASE_URL", &base)
        .apply([("paths", &*paths("/").to_string())])?;
    for name in AWKWARD {
        assert_eq!(
            bed.server()
                .read_text(&format!("/the base/{name}/{name}"))?,
            name
        );
    }

    bed.set_env("REMOTEFS_BASE_URL", base.replace("/the%20", "//the ") + "/");
    bed.plan([("paths", &*paths("").to_string())])?
        .assert_empty();
    bed.plan([("paths", &*paths("//./").to_string())])?
        .assert_empty();
    Ok(())
}

fn validate_points_at_each_bad_attribute() -> Result {
    let bed = bed("invalid")?;
    let outcome = bed.step([]).validate_fails("invalid path")?;
    for (resource, line, reason) in [
        ("remotefs_file.climbs", "path =", "\"..\""),
        ("remotefs_file.control", "path =", "control character"),
        ("remotefs_file.root", "path =", "below the endpoint's base"),
        ("remotefs_file.salt", "hash_salt =", "32 hex digits"),
        (
            "remotefs_file.base64",
            "inline_content_base64 =",
            "standard base64",
        ),
        ("remotefs_file.two", "file_content", "one source"),
        ("remotefs_directory.mode", "permissions =", "octal"),
        // The lines of an endpoint block are not shown.
        ("remotefs_file.password", "resource ", "credentials = {"),
        ("remotefs_file.url", "resource ", "may not hold credentials"),
    ] {
        let found = outcome
            .diagnostics
            .iter()
            .find(|diagnostic| diagnostic.address.as_deref() == Some(resource));
        let found = found.unwrap_or_else(|| panic!("{resource} passed:\n{outcome}"));
        assert_contains(found.source.as_deref().unwrap_or_default(), line);
        assert_contains(&found.detail, reason);
    }
    Ok(())
}

#[test]
fn a_tilde_and_a_decomposed_accent_are_named() -> Result {
    let bed = bed("file")?;
    bed.plan([("content", "x"), ("path", "~/x")])?
        .assert_warning("does not stand for the home directory");
    let sftp = json!({ "host": "127.0.0.1", "base_path": "~/app" }).to_string();
    bed.plan([("content", "x"), ("sftp", &*sftp)])?
        .assert_warning("does not stand for the home directory");

    bed.write("cle\u{301}", "x")?;
    bed.step([("local_file", "cle\u{301}")])
        .apply_fails("decomposed")?;
    let readers = davkeep_tests::bed("readers")?;
    readers.server().write("/cle\u{301}", "x")?;
    readers
        .step([("path", "/cle\u{301}")])
        .plan_fails("decomposed")?;
    Ok(())
}
