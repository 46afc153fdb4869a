//! The main job: content reaches the server, and nothing else. State has no quick digest of it.

use std::fs;

use davkeep::Server;
use davkeep_testkit::{Result, Secret, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder};

use super::{IT, private};

const RESOURCE: &str = "remotefs_file.secret";

every_cli!(
    a_pinned_file_adopts_restored_content_and_its_copy_follows,
    a_file_is_created_updated_and_destroyed,
    a_salted_secret_is_written_when_it_changes,
    changing_a_keeper_rotates_the_secret,
    changing_the_content_version_rotates_the_secret_in_place,
    an_unpinned_generated_password_changes_at_every_plan,
    a_tracked_file_is_restored_after_an_edit_or_a_delete,
    a_pinned_file_warns_of_an_edit_and_is_restored_after_a_delete,
    a_refused_upload_is_an_error_and_keeps_the_prior_state,
    inline_content_leaves_no_quick_digest
);

fn a_file_is_created_updated_and_destroyed() -> Result {
    let bed = bed("pet")?;
    let path = "/pets/of/mine.txt";
    bed.apply([])?.assert_creates("remotefs_file.pet");
    let first = bed.state()?;
    first.assert_attribute("random_pet.name", "id", bed.server().read_text(path)?);
    first.assert_attribute(
        "remotefs_file.pet",
        "url",
        format!("{}{path}", bed.server().url()),
    );

    for content in ["a new name for the pet", ""] {
        bed.apply([("content", content)])?
            .assert_updates("remotefs_file.pet");
        assert_eq!(bed.server().read_text(path)?, content);
    }
    assert_ne!(
        bed.state()?.attribute("remotefs_file.pet", "revision"),
        first.attribute("remotefs_file.pet", "revision")
    );

    bed.destroy([])?;
    assert!(!bed.server().exists(path));
    bed.assert_nowhere_stored("a new name for the pet");
    Ok(())
}

fn a_salted_secret_is_written_when_it_changes() -> Result {
    let bed = bed("salted")?;
    let first = "first <secret> é";
    let planned = "the planned secret";
    let applied = "the applied secret";
    bed.apply([("secret", first)])?;
    assert_eq!(bed.server().read_text("/secret")?, first);

    bed.step([("secret", planned)]).run(["plan"])?;
    let plan = bed.plan([("secret", planned)])?;
    plan.assert_unknown(RESOURCE, "revision")
        .assert_updates(RESOURCE);
    bed.step([("secret", applied)]).apply_saved(&plan)?;
    assert_eq!(bed.server().read_text("/secret")?, applied);

    // Neither of these needs the secret at hand.
    bed.plan([])?.assert_empty();
    bed.destroy([])?;
    for secret in [first, planned, applied] {
        bed.assert_nowhere_stored(Secret::from(secret).with_digests());
    }
    Ok(())
}

fn changing_a_keeper_rotates_the_secret() -> Result {
    let bed = bed("generated")?;
    bed.apply([("round", "1")])?;
    let first = bed.server().read("/secret")?;
    bed.apply([("round", "1")])?.assert_empty();
    assert_eq!(bed.server().read("/secret")?, first);

    let plan = bed.plan([("round", "2")])?;
    plan.assert_replaces(RESOURCE);
    bed.step([("round", "2")]).apply_saved(&plan)?;

    let second = bed.server().read("/secret")?;
    assert_ne!(second, first);
    bed.assert_nowhere_stored(Secret::from(first).with_digests());
    bed.assert_nowhere_stored(Secret::from(second).with_digests());
    Ok(())
}

fn changing_the_content_version_rotates_the_secret_in_place() -> Result {
    let bed = bed("generated")?;
    bed.apply([("edition", "1")])?;
    let first = bed.server().read("/secret")?;

    bed.apply([("edition", "2")])?.assert_updates(RESOURCE);

    let second = bed.server().read("/secret")?;
    assert_ne!(second, first);
    bed.assert_nowhere_stored(Secret::from(first).with_digests());
    bed.assert_nowhere_stored(Secret::from(second).with_digests());
    Ok(())
}

fn an_unpinned_generated_password_changes_at_every_plan() -> Result {
    let bed = bed("generated")?;
    bed.step([]).without_empty_plan_check().apply()?;
    let first = bed.server().read("/secret")?;

    bed.step([])
        .without_empty_plan_check()
        .apply()?
        .assert_updates(RESOURCE);
    bed.plan([])?.assert_updates(RESOURCE);

    assert_ne!(bed.server().read("/secret")?, first);
    bed.assert_nowhere_stored(first);
    bed.assert_nowhere_stored(bed.server().read("/secret")?);
    Ok(())
}

fn a_tracked_file_is_restored_after_an_edit_or_a_delete() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "the tracked secret").apply([])?;

    bed.server().write("/file", "an edit of one size")?;
    bed.apply([])?.assert_updates(IT).assert_no_warnings();
    assert_eq!(bed.server().read_text("/file")?, "the tracked secret");

    bed.server().remove("/file")?;
    bed.apply([])?.assert_creates(IT);
    assert_eq!(bed.server().read_text("/file")?, "the tracked secret");
    bed.assert_nowhere_stored("the tracked secret");
    bed.assert_nowhere_stored(Secret::from("an edit of one size").with_digests());
    Ok(())
}

fn a_pinned_file_warns_of_an_edit_and_is_restored_after_a_delete() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "the pinned secret")
        .set_var("round", "1")
        .apply([])?;

    bed.server().write("/file", "an edit by someone else")?;
    bed.apply([])?.assert_empty().assert_warning("-replace");
    bed.plan([])?
        .assert_empty()
        .assert_warning("was changed outside Terraform")
        .assert_warning("on_drift = \"adopt\". That loses");
    bed.state()?.assert_attribute(IT, "drifted", true);
    assert_eq!(bed.server().read_text("/file")?, "an edit by someone else");

    bed.server().remove("/file")?;
    bed.apply([])?
        .assert_creates(IT)
        .assert_warning("is gone from the server");
    assert_eq!(bed.server().read_text("/file")?, "the pinned secret");
    bed.assert_nowhere_stored(Secret::from("the pinned secret").with_digests());
    bed.assert_nowhere_stored(Secret::from("an edit by someone else").with_digests());
    Ok(())
}

fn a_refused_upload_is_an_error_and_keeps_the_prior_state() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "the refused secret");
    bed.step([("path", "/.davkeep/file")])
        .apply_fails("/.davkeep/file: 403 Forbidden")?;
    assert!(bed.state()?.resources.is_empty());

    bed.apply([("content", "before")])?;
    let before = bed.state()?.resources[IT].attributes.clone();
    let plan = bed.plan([])?;
    bed.server().remove("/file")?;
    bed.server().write("/file/in-the-way", "")?;
    bed.step([]).apply_saved_fails(&plan, "it is a directory")?;
    assert_eq!(bed.state()?.resources[IT].attributes, before);
    bed.assert_nowhere_stored("the refused secret");
    Ok(())
}

fn a_pinned_file_adopts_restored_content_and_its_copy_follows() -> Result {
    let bed = bed(davkeep_tests::repository()
        .join("examples/shared-secret")
        .to_str()
        .unwrap())?;
    let other = format!(r#"{{ other = "{}/other" }}"#, bed.server().url());
    bed.set_var("other_hosts", other).apply([])?;
    let example = std::fs::read_to_string(bed.path("main.tf"))?;
    let pin = "content_version = var.rotation";
    bed.write(
        "main.tf",
        example.replace(pin, &format!("{pin}\non_drift = \"adopt\"")),
    )?;
    bed.server()
        .write("/cluster/secret", "the restored secret")?;

    bed.apply([])?
        .assert_updates("remotefs_file.origin")
        .assert_no_warnings();
    for path in ["/cluster/secret", "/other/cluster/secret"] {
        assert_eq!(bed.server().read_text(path)?, "the restored secret");
    }
    bed.assert_nowhere_stored(Secret::from("the restored secret").with_digests());

    bed.write("main.tf", example.replace(pin, "on_drift = \"adopt\""))?;
    bed.step([]).plan_fails("only a pinned file")?;
    Ok(())
}

#[test]
fn a_pinned_file_is_refreshed_by_an_opaque_etag_and_by_no_other() -> Result {
    let bed = davkeep_tests::builder("file").intercept().start()?;
    bed.set_var("edition", "1")
        .set_var("content", "a pinned secret");
    bed.apply([])?;
    bed.plan([])?.assert_empty().assert_moved_no_body();
    bed.server().write("/file", "a pinned SECRET")?;
    bed.plan([])?
        .assert_warning("was changed outside Terraform");

    let other = davkeep_testkit::Fault::status(204).header("etag", "\"from-the-content\"");
    bed.wire().inject(other.on("PUT"));
    bed.step([("edition", "2")])
        .without_empty_plan_check()
        .apply()?;
    bed.assert_nowhere_stored("from-the-content");
    Ok(())
}

const SECRET: &str = "an ephemeral secret";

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
