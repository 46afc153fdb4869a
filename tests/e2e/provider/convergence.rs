//! "Apply complete" means that the host has the file. After anything else, nothing is lost and the
//! next run converges.

use std::fs;
use std::time::Duration;

use davkeep::Server;
use davkeep_testkit::{Fault, Result, every_cli};
use davkeep_tests::{Fails, bed, builder, eventually, names};
use serde_json::json;

use super::IT;

every_cli!(
    a_host_that_is_rebuilt_in_the_apply_gets_its_files_and_no_secret_rotates,
    a_replacement_whose_source_is_missing_keeps_the_old_file,
    ctrl_c_keeps_the_writes_that_have_landed,
    a_create_whose_outcome_is_unknown_does_not_block_the_next,
    the_delete_of_a_deposed_object_leaves_a_file_with_equal_content,
    overwrite_false_holds_on_a_new_endpoint,
    destroy_needs_no_content_after_a_failed_replacement,
    a_pinned_file_over_an_existing_one_warns_at_plan,
    an_error_that_comes_from_the_stored_block_says_so,
);

fn a_host_that_is_rebuilt_in_the_apply_gets_its_files_and_no_secret_rotates() -> Result {
    let bed = bed("rebuilt-host")?;
    let files_on = |host: &str| {
        ["pinned", "tracked"].map(|name| bed.server().read_text(&format!("/{host}/{name}")).ok())
    };
    let assert_complete = |host: &str, secret: &str| {
        assert_eq!(
            files_on(host),
            [Some(secret.to_owned()), Some("tracked".to_owned())]
        );
        assert!(bed.server().path(&format!("/{host}/directory")).is_dir());
    };
    bed.set_var("base_url", format!("{}/a", bed.server().url()))
        .apply([("generation", "1"), ("content", "first")])?;
    let revision = bed
        .state()?
        .attribute("remotefs_file.pinned", "revision")
        .clone();

    bed.server().write("/a/tracked", "an edit")?;
    bed.apply([("generation", "2"), ("content", "second")])?
        .assert_updates("remotefs_file.pinned");
    assert_complete("a", "first");
    bed.state()?
        .assert_attribute("remotefs_file.pinned", "revision", revision);

    bed.apply([
        ("generation", "3"),
        ("content", "third"),
        ("wipe", "rm -r ../files/a"),
    ])?;
    assert_complete("a", "third");

    bed.set_var("base_url", format!("{}/b", bed.server().url()));
    bed.step([("generation", "4"), ("content", "fourth")])
        .arg("-refresh=false")
        .apply()?;
    assert_complete("b", "fourth");
    Ok(())
}

fn a_replacement_whose_source_is_missing_keeps_the_old_file() -> Result {
    let bed = bed("file")?;
    bed.write("source", "old")?;
    bed.apply([("local_file", "source"), ("round", "1")])?;
    bed.step([("local_file", "."), ("round", "2")])
        .plan_fails("not a regular file")?;

    let mistyped = [("local_file", "sorce"), ("round", "2")];
    bed.plan(mistyped)?.assert_warning("cannot read sorce");
    bed.step(mistyped).apply_fails("cannot read sorce")?;
    assert_eq!(bed.server().read_text("/file")?, "old");

    bed.write("sorce", "new")?;
    bed.apply(mistyped)?;
    assert_eq!(bed.server().read_text("/file")?, "new");
    Ok(())
}

fn ctrl_c_keeps_the_writes_that_have_landed() -> Result {
    let bed = builder("six-secrets").intercept().start()?;
    bed.wire().inject(
        Fault::delayed_reply(Duration::from_secs(600))
            .on("PUT")
            .after(3)
            .times(3),
    );
    let running = bed.step([]).start_apply()?;
    eventually("all are written", || {
        (0..6).all(|index| bed.server().exists(&index.to_string()))
    });
    running.interrupt()?;
    let secrets = || {
        (0..6)
            .map(|index| bed.server().read(&index.to_string()).unwrap())
            .collect::<Vec<_>>()
    };
    let written = secrets();

    bed.apply([])?.assert_sent_no("PUT");
    assert_eq!(secrets(), written);
    Ok(())
}

fn a_create_whose_outcome_is_unknown_does_not_block_the_next() -> Result {
    let bed = builder("file").intercept().start()?;
    bed.set_var("overwrite", "false")
        .set_var("round", "1")
        .set_env("REMOTEFS_MAX_RETRIES", "0");
    bed.wire().inject(Fault::lost_reply().on("PUT"));
    bed.step([("content", "first")])
        .apply_fails("the connection broke")?;
    bed.apply([("content", "second")])?;
    assert_eq!(bed.server().read_text("/file")?, "second");
    bed.destroy([])?;

    // This time the write never arrives, and someone else takes the path.
    bed.wire().inject(Fault::status(503).on("PUT"));
    bed.step([("content", "third")]).apply_fails("503")?;
    bed.server().write("/file", "theirs")?;
    for refresh in ["-refresh=false", "-refresh=true"] {
        bed.step([("content", "third")])
            .arg(refresh)
            .apply_fails("already there")?;
    }
    assert_eq!(bed.server().read_text("/file")?, "theirs");
    Ok(())
}

fn the_delete_of_a_deposed_object_leaves_a_file_with_equal_content() -> Result {
    let bed = bed("create-before-destroy")?;
    bed.set_var("content", "the same").apply([("round", "1")])?;
    bed.step([("round", "2"), ("fail", "true")])
        .apply_fails("local-exec")?;
    let revision = bed.state()?.attribute(IT, "revision").clone();

    bed.apply([("round", "2")])?;
    assert_eq!(bed.server().read_text("/file")?, "the same");
    bed.state()?.assert_attribute(IT, "revision", revision);

    bed.step([("round", "3"), ("fail", "true")])
        .apply_fails("local-exec")?;
    bed.destroy([("round", "3")])?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

#[test]
fn deposed_objects_leave_their_files_in_whatever_order_they_are_planned() -> Result {
    let bed = bed("create-before-destroy")?;
    let config = fs::read_to_string(bed.path("main.tf"))?
        .replace(
            r#"path           = "/file""#,
            "count = 25\n path = \"/${count.index}\"",
        )
        .replace("remotefs_file.it.revision", "remotefs_file.it[*].revision");
    bed.write("main.tf", config)?;
    bed.set_var("content", "the same")
        .set_var("round", "1")
        .step([])
        .without_empty_plan_check()
        .apply()?;
    bed.set_var("round", "2")
        .step([("fail", "true")])
        .apply_fails("local-exec")?;
    bed.step([])
        .arg("-parallelism=1")
        .without_empty_plan_check()
        .apply()?;
    assert_eq!(names(bed.server().path("/")).len(), 25);
    Ok(())
}

#[test]
fn the_delete_of_a_resource_leaves_a_file_that_another_has_too() -> Result {
    let bed = bed("many")?;
    bed.write(
        "main.tf",
        fs::read_to_string(bed.path("main.tf"))?.replace("each.key", "\"the same\""),
    )?;
    bed.apply([("paths", r#"{ a = "/file", b = "/file" }"#)])?;
    bed.apply([("paths", r#"{ b = "/file" }"#)])?;
    assert!(bed.server().exists("/file"));
    bed.apply([("paths", r#"{ b = "/file", c = "/file" }"#)])?;
    bed.destroy([("paths", r#"{ b = "/file", c = "/file" }"#)])?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

fn overwrite_false_holds_on_a_new_endpoint() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours")
        .set_var("overwrite", "false")
        .apply([])?;
    bed.server().write("/new/file", "theirs")?;
    bed.set_env("REMOTEFS_BASE_URL", format!("{}/new", bed.server().url()));
    for refresh in ["-refresh=false", "-refresh=true", "-refresh=true"] {
        bed.step([])
            .arg(refresh)
            .apply_fails("a file is already there")?;
    }
    assert_eq!(bed.server().read_text("/new/file")?, "theirs");

    bed.apply([("overwrite", "true")])?;
    assert_eq!(bed.server().read_text("/new/file")?, "ours");
    Ok(())
}

fn destroy_needs_no_content_after_a_failed_replacement() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", "ours"), ("round", "1")])?;
    bed.step([("round", "2")]).apply_fails("has no content")?;
    bed.step([("round", "2")]).arg("-refresh=false").destroy()?;
    assert!(!bed.server().exists("/file"));

    bed.apply([("content", "ours"), ("edition", "1")])?;
    bed.destroy([("local_file", "."), ("edition", "2")])?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

fn a_pinned_file_over_an_existing_one_warns_at_plan() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "a live password")
        .apply([("round", "1")])?
        .assert_no_warnings();
    bed.apply([("round", "2")])?.assert_no_warnings();

    bed.server().write("/taken", "another password")?;
    bed.plan([("round", "2"), ("path", "/taken")])?
        .assert_warning("import it");

    fs::remove_file(bed.path("terraform.tfstate"))?;
    bed.plan([("round", "2"), ("content", "a new password")])?
        .assert_warning("import it")
        .assert_warning("overwrite = true");
    bed.plan([("edition", "1"), ("overwrite", "false")])?
        .assert_warning("import it");
    bed.plan([])?.assert_no_warnings();
    bed.server().stop();
    bed.step([("round", "2")])
        .env("REMOTEFS_MAX_RETRIES", "0")
        .plan()?
        .assert_creates(IT);

    let bed = davkeep_tests::bed("create-before-destroy")?;
    bed.apply([("round", "1")])?;
    bed.plan([("round", "2")])?.assert_no_warnings();
    Ok(())
}

fn an_error_that_comes_from_the_stored_block_says_so() -> Result {
    let bed = bed("file")?;
    let other = Server::builder().start()?;
    let block = |ca: &str, url: &str| {
        let theirs = other.connection();
        json!({
            "base_url": url,
            "ca_file_path": ca,
            "certificate_path": theirs.client_cert,
            "private_key_path": theirs.client_key,
        })
        .to_string()
    };
    fs::copy(&other.connection().ca, bed.path("old.crt"))?;
    bed.set_var("content", "ours")
        .set_var("edition", "1")
        .set_env("REMOTEFS_MAX_RETRIES", "0");
    bed.apply([("webdav", &*block("old.crt", other.url()))])?;

    fs::rename(bed.path("old.crt"), bed.path("new.crt"))?;
    fs::remove_file(other.root().join("file"))?;
    bed.set_var("webdav", block("new.crt", other.url()));
    bed.step([])
        .plan_fails("as it is stored in state")?
        .assert_error("-refresh=false");
    bed.step([])
        .arg("-refresh=false")
        .without_empty_plan_check()
        .apply()?
        .assert_warning("is not on its host");
    bed.apply([])?;
    assert_eq!(names(other.root()), ["file"]);

    drop(other);
    bed.set_var(
        "webdav",
        json!({ "base_url": bed.server().url() }).to_string(),
    );
    bed.step([])
        .arg("-refresh=false")
        .apply_fails("terraform state rm")?;
    bed.run(["state", "rm", IT])?;
    bed.apply([])?.assert_creates(IT);
    Ok(())
}
