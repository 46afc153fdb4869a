//! `recipients`.

use davkeep_seal::{HostKey, Keys};
use davkeep_testkit::{Bed, Fault, Result, Secret, every_cli};
use davkeep_tests::{bed, builder};
use serde_json::json;

const IT: &str = "remotefs_file.it";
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
    bed.step([]).failing().plan()?.assert_error("three choices");
    bed.step([("identity", &*host.to_file())])
        .failing()
        .plan()?
        .assert_error("does not open it");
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
        .failing()
        .plan()?
        .assert_error("has no age_identity");

    seal_to(&bed, &[&operator, &host]).set_var("identity", operator.to_file());
    bed.step([])
        .failing()
        .plan()?
        .assert_error("it was changed outside Terraform");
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
        .failing()
        .apply()?;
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
            .failing()
            .apply()?
            .assert_error(error);
        assert!(!bed.server().exists(path));
    }
    Ok(())
}
