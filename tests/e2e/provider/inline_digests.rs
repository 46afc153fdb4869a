//! State has no quick digest of inline content, and the provider still knows its own file.

use std::fs;

use davkeep::Server;
use davkeep_testkit::{Result, Secret, every_cli};
use davkeep_tests::{assert_contains, bed, builder};

use super::{IT, private};

const SECRET: &str = "an ephemeral secret";

every_cli!(inline_content_leaves_no_quick_digest);

fn inline_content_leaves_no_quick_digest() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", SECRET)])?;
    bed.apply([("content", "the next secret")])?;
    assert_contains(private(&bed)?, "$hmac$");
    for secret in [SECRET, "the next secret"] {
        bed.assert_nowhere_stored(Secret::from(secret).with_digests());
    }
    Ok(())
}

#[test]
fn a_plain_digest_goes_when_a_local_file_becomes_inline_content() -> Result {
    let bed = builder("file").intercept().start()?;
    bed.write("local", SECRET)?;
    bed.apply([("local_file", "local")])?;
    assert!(!private(&bed)?.contains('$'));

    bed.apply([("content", SECRET)])?.assert_sent_no("PUT");
    assert_contains(private(&bed)?, "\"digest\":\"$");
    Ok(())
}

#[test]
fn a_restored_file_is_no_drift_and_an_edit_is() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", SECRET).apply([])?;
    for (content, drifted) in [("an edit", true), (SECRET, false)] {
        bed.server().write("/file", content)?;
        bed.step([]).refresh()?;
        bed.state()?.assert_attribute(IT, "drifted", drifted);
    }

    bed.server().write("/file", SECRET)?;
    bed.write("main.tf", "")?;
    bed.apply([])?.assert_no_warnings();
    assert!(!bed.server().exists("/file"));
    Ok(())
}

#[test]
fn on_a_server_with_another_key_only_the_configured_content_is_ours() -> Result {
    for (content, is_ours) in [(SECRET, true), ("someone else's", false)] {
        let bed = bed("file")?;
        bed.set_var("content", SECRET).apply([])?;
        let other = Server::builder().start()?;
        fs::write(other.root().join("file"), content)?;
        let theirs = other.connection();
        bed.set_env("REMOTEFS_BASE_URL", other.url())
            .set_env("REMOTEFS_CA_FILE_PATH", &theirs.ca)
            .set_env("REMOTEFS_CERTIFICATE_PATH", &theirs.client_cert)
            .set_env("REMOTEFS_PRIVATE_KEY_PATH", &theirs.client_key);

        assert_eq!(bed.plan([])?.action(IT).is_none(), is_ours);
        bed.destroy([])?;
        assert_eq!(other.root().join("file").exists(), !is_ours);
    }
    Ok(())
}
