//! `recipients`.

use davkeep_seal::{HostKey, Keys};
use davkeep_testkit::{Bed, Fault, Result, Secret, every_cli};
use davkeep_tests::{Fails, bed, builder};
use serde_json::json;

use super::IT;

const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFLydK+LbpSZqVUSh/eMbT5kFIAYDB43ueIHa1jGVZN7";
const SECRET: &str = "the first sealed secret";

every_cli!(a_pinned_secret_is_sealed_again_and_never_rotated);

pub(crate) fn open(key: &HostKey, sealed: &[u8]) -> Option<String> {
    let mut content = Vec::new();
    let keys = Keys::parse(key.to_file().as_bytes()).unwrap();
    let opened = keys.open(sealed, |piece| {
        content.extend_from_slice(piece);
        Ok::<(), davkeep_seal::Error>(())
    });
    opened.ok().map(|()| String::from_utf8(content).unwrap())
}

fn seal_to<'a>(bed: &'a Bed, keys: &[&HostKey]) -> &'a Bed {
    let recipients: Vec<String> = keys.iter().map(|key| key.recipient()).collect();
    bed.set_var("recipients", json!(recipients).to_string())
}

fn seen_by(bed: &Bed, key: &HostKey) -> Option<String> {
    open(key, &bed.server().read("/secret").unwrap())
}

fn revision(bed: &Bed) -> serde_json::Value {
    bed.state().unwrap().attribute(IT, "revision").clone()
}

fn a_pinned_secret_is_sealed_again_and_never_rotated() -> Result {
    let [operator, host] = [(); 2].map(|()| HostKey::generate());
    let bed = bed("sealed")?;
    bed.set_var("edition", "1").set_var("content", SECRET);
    seal_to(&bed, &[&operator])
        .apply([])?
        .assert_warning("could never open");
    let first = revision(&bed);

    seal_to(&bed, &[&operator, &host]).set_var("content", "another secret");
    bed.plan([])?.assert_warning("three choices");
    bed.step([("identity", &*host.to_file())])
        .apply_fails("does not open it")?;
    bed.set_var("identity", operator.to_file());
    let plan = bed.plan([])?;
    plan.assert_attribute(IT, "revision", first.clone())
        .assert_no_warnings();
    bed.step([]).apply_saved(&plan)?;
    assert_eq!(seen_by(&bed, &host).unwrap(), SECRET);

    seal_to(&bed, &[&operator])
        .apply([("copies", "1")])?
        .assert_warning("has already seen the secret");
    assert_eq!((seen_by(&bed, &host), revision(&bed)), (None, first));
    assert_eq!(bed.server().read_text("/copy")?, SECRET);
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());
    bed.assert_nowhere_stored(Secret::from(bed.server().read("/secret")?).with_digests());
    bed.assert_nowhere_stored(operator.to_file().lines().last().unwrap());
    Ok(())
}

#[test]
fn a_tracked_file_needs_no_identity_for_drift_or_for_other_recipients() -> Result {
    let [first, second] = [(); 2].map(|()| HostKey::generate());
    let bed = bed("sealed")?;
    bed.set_var("content", "in the clear").apply([])?;
    seal_to(&bed, &[&first]).set_var("content", SECRET);
    bed.apply([])?
        .assert_warning("davkeep history /secret --purge");
    bed.server().write("/secret", "an edit")?;
    bed.apply([])?.assert_updates(IT);
    let before = revision(&bed);

    let with_null = json!([second.recipient(), null]).to_string();
    bed.apply([("recipients", &*with_null)])?
        .assert_warning("null member");
    assert_eq!(
        (seen_by(&bed, &second).unwrap(), revision(&bed)),
        (SECRET.into(), before)
    );
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());
    Ok(())
}

#[test]
fn a_restored_file_is_sealed_to_todays_recipients_only_if_it_is_adopted() -> Result {
    let [operator, host] = [(); 2].map(|()| HostKey::generate());
    let bed = bed("sealed")?;
    bed.apply([("edition", "1"), ("content", SECRET)])?;
    seal_to(&bed, &[&operator])
        .apply([("edition", "1")])?
        .assert_warning("--purge");
    let old = bed.server().read("/secret")?;
    bed.set_var("edition", "2")
        .apply([("content", "the bad apply")])?;
    let before = revision(&bed);
    bed.server().write("/secret", old)?;
    bed.plan([])?
        .assert_warning("was changed outside Terraform");
    bed.step([("on_drift", "adopt")])
        .apply_fails("has no age_identity")?;

    seal_to(&bed, &[&operator, &host]).set_var("identity", operator.to_file());
    bed.step([])
        .apply_fails("it was changed outside Terraform")?;
    bed.apply([("on_drift", "adopt")])?.assert_no_warnings();
    assert_eq!(seen_by(&bed, &host).unwrap(), SECRET);
    assert_ne!(revision(&bed), before);
    Ok(())
}

#[test]
fn a_lost_reply_and_a_lost_state_keep_the_secret() -> Result {
    let [operator, host] = [(); 2].map(|()| HostKey::generate());
    let bed = builder("sealed").intercept().start()?;
    bed.set_var("edition", "1")
        .set_var("identity", operator.to_file());
    seal_to(&bed, &[&operator]).apply([("content", SECRET)])?;
    bed.set_var("content", "another secret")
        .set_env("REMOTEFS_MAX_RETRIES", "0");
    bed.wire().inject(Fault::lost_reply().on("PUT"));
    seal_to(&bed, &[&operator, &host])
        .step([])
        .apply_fails("the connection broke")?;
    bed.apply([])?;
    bed.plan([])?.assert_no_warnings();

    for identity in [operator.to_file(), HostKey::generate().to_file()] {
        bed.run(["state", "rm", IT])?;
        bed.set_var("identity", identity)
            .step([])
            .import(IT, "/secret")?;
        bed.apply([])?;
        assert_eq!(seen_by(&bed, &host).unwrap(), SECRET);
    }
    Ok(())
}

#[test]
fn what_could_never_work_is_refused_before_anything_is_written() -> Result {
    let key = HostKey::generate();
    let bed = bed("sealed")?;
    bed.set_var("content", SECRET);
    for (path, recipients, error) in [
        ("/secret", json!([]), "holds no key"),
        ("/secret", json!([null]), "holds no key"),
        ("/secret", json!(["age1typo"]), "no public key"),
        ("/secret", json!([key.to_file()]), "It is a private key"),
        ("/a.ign", json!([key.recipient()]), "cannot be sealed"),
    ] {
        bed.step([("path", path), ("recipients", &recipients.to_string())])
            .apply_fails(error)?;
        assert!(!bed.server().exists(path));
    }
    Ok(())
}

#[test]
fn the_ephemeral_file_refuses_a_sealed_one_without_a_key() -> Result {
    let bed = bed("sealed")?;
    seal_to(&bed, &[&HostKey::generate()]).set_var("content", SECRET);
    bed.step([("edition", "1"), ("copies", "1")])
        .apply_fails("it is sealed, and the provider has no key")?;
    assert!(!bed.server().exists("/copy"));
    Ok(())
}

#[test]
fn an_imported_file_that_gets_recipients_later_is_not_sealed_twice() -> Result {
    let [operator, host] = [(); 2].map(|()| HostKey::generate());
    let bed = bed("sealed")?;
    bed.set_var("edition", "1").set_var("content", SECRET);
    seal_to(&bed, &[&operator]).apply([])?;
    bed.run(["state", "rm", IT])?;
    bed.set_var("recipients", "null")
        .set_var("identity", operator.to_file())
        .step([])
        .import(IT, "/secret")?;
    bed.apply([])?;

    seal_to(&bed, &[&operator, &host]).apply([])?;
    assert_eq!(seen_by(&bed, &host).unwrap(), SECRET);
    Ok(())
}

#[test]
fn content_that_is_sealed_already_is_not_sealed_again() -> Result {
    let key = HostKey::generate();
    let bed = bed("file")?;
    seal_to(&bed, &[&key]).apply([("content", SECRET)])?;
    bed.write("sealed", bed.server().read("/file")?)?;
    bed.step([("local_file", "sealed")])
        .apply_fails("sealed already")?;
    Ok(())
}

#[test]
fn a_reseal_that_cannot_work_stops_neither_replace_nor_destroy() -> Result {
    let [first, second] = [(); 2].map(|()| HostKey::generate());
    let bed = bed("sealed")?;
    bed.set_var("edition", "1").set_var("content", SECRET);
    seal_to(&bed, &[&first]).apply([])?;

    seal_to(&bed, &[&second])
        .step([("content", "a new secret")])
        .arg(format!("-replace={IT}"))
        .apply()?;
    assert_eq!(seen_by(&bed, &second).unwrap(), "a new secret");
    seal_to(&bed, &[&first]).destroy([])?;
    assert!(!bed.server().exists("/secret"));
    Ok(())
}

/// Asserts that the first plan refuses these recipients, and says each of `parts`.
fn assert_refused(bed: &Bed, recipients: serde_json::Value, parts: &[&str]) -> Result {
    let recipients = recipients.to_string();
    let step = bed.step([("content", SECRET), ("recipients", &recipients)]);
    let planned = step.plan_fails(parts[0])?;
    for part in &parts[1..] {
        planned.assert_error(part);
    }
    Ok(())
}

#[test]
fn two_keys_in_one_member_are_refused() -> Result {
    let bed = bed("sealed")?;
    let age_key = HostKey::generate().recipient();
    for member in [
        format!("{SSH_KEY} {SSH_KEY}"),
        format!("{SSH_KEY} ann@desk,{SSH_KEY} bob@desk"),
        format!("{SSH_KEY} ann@desk\r{age_key}"),
    ] {
        assert_refused(&bed, json!([member]), &["It holds several keys"])?;
    }
    let commented = json!([format!("{SSH_KEY} AAAA from ann@storage1")]).to_string();
    bed.plan([("content", SECRET), ("recipients", &commented)])?;
    Ok(())
}

#[test]
fn a_post_quantum_key_is_refused_beside_a_host_that_is_yet_to_enrol() -> Result {
    let bed = bed("sealed")?;
    let key = age::pq::Identity::generate().to_public().to_string();
    for other in [json!(null), json!(HostKey::generate().recipient())] {
        let parts = [&key[..40], "is a post-quantum key"];
        assert_refused(&bed, json!([key, other]), &parts)?;
    }
    bed.apply([
        ("content", SECRET),
        ("recipients", &json!([key]).to_string()),
    ])?;
    Ok(())
}

#[test]
fn the_recipient_of_a_plugin_is_refused_by_its_name() -> Result {
    let key = format!("age1yubikey1{}", "q".repeat(59));
    let parts = [&key[..40], "age-plugin-yubikey"];
    assert_refused(&bed("sealed")?, json!([key]), &parts)
}
