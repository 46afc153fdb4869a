//! What `webdav`, `sftp` and `credentials` take, what they refuse, and how they are stored.

use std::fs;

use davkeep_testkit::{Bed, Outcome, Result, every_cli};
use davkeep_tests::{Fails, bed, builder, repository};
use serde_json::{Value, json};

use super::IT;

const PASSWORD: &str = "a password in the wrong place";

every_cli!(
    an_unknown_key_is_refused_with_the_nearest_known_one,
    another_spelling_of_a_stored_block_plans_nothing,
    a_block_may_be_partly_unknown_and_partly_sensitive,
    a_password_in_a_resources_block_is_refused_and_never_shown,
    secrets_in_blocks_that_may_hold_them_are_never_shown,
    the_go_providers_own_blocks_plan_nothing,
);

/// A bed with nothing but this configuration.
pub(super) fn bed_with(configuration: &str) -> Result<Bed> {
    let bed = bed("many")?;
    bed.write("main.tf", configuration)?;
    Ok(bed)
}

/// A file with `webdav = BLOCK`, where `URL` stands for the bed's server.
fn file_with(bed: &Bed, block: &str) -> String {
    let block = block.replace("URL", &format!("{:?}", bed.server().url()));
    format!(
        r#"resource "remotefs_file" "it" {{
          path           = "/file"
          inline_content = "text"
          webdav         = {block}
        }}
        "#
    )
}

fn provider_fails(attributes: &str, cause: &str) -> Result<Outcome> {
    let bed = bed_with(&format!(
        r#"provider "remotefs" {{
          {attributes}
        }}
        resource "remotefs_directory" "it" {{ path = "/it" }}"#
    ))?;
    bed.step([]).validate_fails(cause)
}

fn an_unknown_key_is_refused_with_the_nearest_known_one() -> Result {
    let bed = bed_with(
        r#"provider "remotefs" {
          alias       = "other"
          webdav      = { url = "https://127.0.0.1" }
          credentials = { backup = { user = "deploy" } }
        }
        resource "remotefs_directory" "other" {
          provider = remotefs.other
          path     = "/it"
        }
        resource "remotefs_directory" "it" {
          path = "/it"
          sftp = { host = "127.0.0.1", base_dir = "/srv", jump = { hostname = "127.0.0.1" } }
        }
        data "remotefs_file" "it" {
          path   = "/it"
          webdav = { base_url = "https://127.0.0.1", ca_path = null }
        }
        ephemeral "remotefs_file" "it" {
          path = "/it"
          sftp = tomap({ host = "127.0.0.1", HostKey = "SHA256:x" })
        }"#,
    )?;
    let outcome = bed.step([]).validate_fails("unknown key")?;
    for (block, key, nearest) in [
        ("webdav", "url", "base_url"),
        (r#"credentials["backup"]"#, "user", "username"),
        ("sftp", "base_dir", "base_path"),
        ("sftp.jump", "hostname", "host"),
        ("webdav", "ca_path", "ca_file_path"),
        ("sftp", "HostKey", "host_key"),
    ] {
        outcome.assert_error(&format!(
            "{block} has the unknown key {key:?} The nearest known key is {nearest}:"
        ));
    }
    Ok(())
}

#[test]
fn an_unknown_key_in_a_variable_sends_nothing_to_the_environments_server() -> Result {
    let bed = bed("file")?;
    let webdav = json!({ "url": format!("{}/other", bed.server().url()) }).to_string();
    bed.step([("content", "x"), ("provider_webdav", &webdav)])
        .apply_fails("unknown key \"url\"")?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

#[test]
fn each_key_of_the_go_providers_sftp_block_is_refused_with_ours() -> Result {
    let outcome = provider_fails(
        r#"sftp = {
          address             = "127.0.0.1"
          known_hosts_files   = ["known_hosts"]
          known_hosts_entries = ["127.0.0.1 ssh-ed25519 AAAA"]
          use_known_hosts     = true
          use_sshfp           = ["127.0.0.1"]
          agent_sock_path     = "agent"
        }"#,
        "unknown key",
    )?;
    for (theirs, ours) in [
        ("address", "host"),
        ("known_hosts_files", "known_hosts_path"),
        ("known_hosts_entries", "known_hosts"),
        ("use_known_hosts", "known_hosts_path. Leave it out"),
        ("use_sshfp", "sshfp"),
        ("agent_sock_path", "use_agent"),
    ] {
        outcome.assert_error(&format!("{theirs:?} This attribute is called {ours}"));
    }
    Ok(())
}

#[test]
fn a_value_of_the_wrong_type_is_refused_by_its_path() -> Result {
    provider_fails(
        r#"webdav      = "https://127.0.0.1"
        credentials = { username = "deploy" }
        sftp = {
          host = ["a"], port = "ssh", sshfp = "yes", max_retries = "1.5", jump = { port = 0 }
        }"#,
        "invalid webdav It must be an object",
    )?
    .assert_error("invalid credentials[\"username\"] It must be an object")
    .assert_error("invalid sftp.host It must be a string")
    .assert_error("invalid sftp.port It must be a number")
    .assert_error("invalid sftp.sshfp It must be true or false")
    .assert_error("invalid sftp.max_retries It must be a whole number")
    .assert_error("invalid sftp.jump.port It must be from 1")
    .assert_error("sftp.jump needs host");
    Ok(())
}

#[test]
fn a_resources_block_needs_its_address() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "x");
    for (block, key) in [("webdav", "base_url"), ("sftp", "host")] {
        bed.step([(block, &*json!({ key: null }).to_string())])
            .plan_fails(&format!("{block} needs {key}"))?;
    }
    Ok(())
}

#[test]
fn an_sftp_block_without_a_host_does_not_fall_through_to_webdav() -> Result {
    let bed = bed("file")?;
    let provider = |webdav: &str| {
        let attributes = format!("sftp = {{ username = \"deploy\" }}\n{webdav}");
        bed.write(
            "provider.tf",
            format!("provider \"remotefs\" {{\n{attributes}\n}}"),
        )
    };
    provider("")?;
    bed.set_var("content", "x")
        .step([])
        .apply_fails("the provider's sftp block has no host")?;
    assert!(!bed.server().exists("/file"));

    provider("webdav = {}")?;
    bed.apply([])?.assert_creates(IT);
    Ok(())
}

fn another_spelling_of_a_stored_block_plans_nothing() -> Result {
    let bed = bed_with("")?;
    let write = |block| bed.write("main.tf", file_with(&bed, block));
    write(r#"{ base_url = URL, max_retries = "2", allow_insecure_http = "false" }"#)?;
    bed.apply([])?;
    for block in [
        "{ base_url = URL, max_retries = 2, allow_insecure_http = false, username = null }",
        r#"tomap({ base_url = URL, max_retries = "2.0", allow_insecure_http = 0 })"#,
    ] {
        write(block)?;
        bed.plan([])?.assert_empty();
    }

    write("tomap({ base_url = URL, max_retries = 3 })")?;
    bed.apply([])?.assert_updates(IT);
    write("null")?;
    bed.apply([])?.assert_updates(IT);
    write("false ? { base_url = URL } : null")?;
    bed.plan([])?.assert_empty();
    Ok(())
}

fn a_block_may_be_partly_unknown_and_partly_sensitive() -> Result {
    let bed = bed_with("")?;
    let block = r#"{ base_url = sensitive(URL), idle_timeout = "1${terraform_data.it.output}" }"#;
    let rest = r#"variable "round" {}
        resource "terraform_data" "it" {
          input            = "m"
          triggers_replace = var.round
        }"#;
    bed.write("main.tf", file_with(&bed, block) + rest)?;
    bed.apply([("round", "1")])?.assert_creates(IT);
    let plan = bed.plan([("round", "2")])?;
    let change = plan.change(IT).unwrap();
    assert_eq!(change.after_unknown["webdav"]["idle_timeout"], true);
    bed.step([("round", "2")]).apply_saved(&plan)?;
    Ok(())
}

fn a_password_in_a_resources_block_is_refused_and_never_shown() -> Result {
    let bed = bed_with("")?;
    bed.set_var("plain", PASSWORD).set_var("passing", PASSWORD);
    let rest = r#"variable "plain" {}
        variable "passing" { ephemeral = true }
        resource "terraform_data" "late" {}
        "#;
    for block in [
        "{ base_url = URL, password = var.plain }",
        "{ base_url = URL, password = var.passing }",
        r#"{ base_url = URL, password = "${var.plain}${terraform_data.late.id}" }"#,
        // The plan knows nothing of this one.
        r#"jsondecode(jsonencode({
          base_url = URL, password = "${var.plain}${terraform_data.late.id}"
        }))"#,
    ] {
        bed.write("main.tf", file_with(&bed, block) + rest)?;
        let outcome = bed.step([]).may_fail().apply()?;
        assert!(!outcome.succeeded(), "{outcome}");
        // OpenTofu refuses an ephemeral value before it asks the provider.
        let causes = ["credentials = {", "referencing an ephemeral value"];
        let said = outcome.to_string();
        assert!(causes.iter().any(|cause| said.contains(cause)), "{said}");
    }
    assert!(!bed.server().exists("/file"));
    bed.assert_nowhere_stored(PASSWORD);
    Ok(())
}

#[test]
fn a_password_that_turns_out_null_is_no_error() -> Result {
    let bed = bed_with("")?;
    let file = file_with(&bed, "{ base_url = URL, password = var.password }");
    bed.write(
        "main.tf",
        file + r#"variable "password" { default = null }"#,
    )?;
    bed.apply([])?.assert_creates(IT);
    Ok(())
}

#[test]
fn an_error_does_not_quote_the_line_of_a_password() -> Result {
    let outcome = provider_fails(
        &format!(
            r#"webdav = {{ password = "{PASSWORD}", ca_file = "a", ca_file_path = "b", idle_timeout = "" }}"#
        ),
        "both set",
    )?;
    outcome.assert_error("duration");
    assert!(!outcome.stdout.contains(PASSWORD), "{outcome}");
    Ok(())
}

fn secrets_in_blocks_that_may_hold_them_are_never_shown() -> Result {
    let bed = builder("many").intercept().start()?;
    bed.write(
        "main.tf",
        r#"variable "url" {}
        variable "password" { ephemeral = true }
        variable "tls" {
          type      = map(string)
          ephemeral = true
        }
        provider "remotefs" {
          webdav      = { username = "provider", password = var.password }
          credentials = { named = merge(var.tls, { username = 1234, password = var.password }) }
        }
        ephemeral "remotefs_file" "it" {
          path   = "/origin"
          webdav = { base_url = var.url, username = "reader", password = var.password }
        }
        resource "remotefs_file" "it" {
          path           = "/file"
          inline_content = ephemeral.remotefs_file.it.content
          webdav         = { base_url = var.url, credentials = "named" }
        }"#,
    )?;
    bed.server().write("/origin", "text")?;
    let tls = super::endpoints::credentials(bed.server().connection());
    bed.set_var("url", bed.server().url())
        .set_var("tls", tls.to_string())
        .set_var("password", PASSWORD);
    let applied = bed.step([]).apply_saved(&bed.plan([])?)?;
    for request in applied.requests() {
        assert!(request.header("authorization").is_some(), "{request}");
    }
    assert_eq!(bed.server().read_text("/file")?, "text");
    bed.assert_nowhere_stored(PASSWORD);
    Ok(())
}

/// The Go provider's state, in which each resource has `stored` as its block `name`. The
/// configuration has `configured` there.
fn bed_on_go_state(name: &str, stored: &Value, configured: &Value) -> Result<Bed> {
    let bed = bed("migration")?;
    let with_url = |text: String| text.replace("URL", bed.server().url());
    let path = repository().join("tests/scenarios/migration/go-provider-0.0.3.json");
    let mut state: Value = serde_json::from_slice(&fs::read(path)?)?;
    let mut blocks = json!({});
    for resource in state["resources"].as_array_mut().unwrap() {
        resource["provider"] = r#"provider["terraform.local/davkeep/remotefs"]"#.into();
        let instance = &mut resource["instances"][0];
        instance["attributes"][name] = stored.clone();
        let steps = [name, "password"].map(|step| json!({ "type": "get_attr", "value": step }));
        let marks = instance["sensitive_attributes"].as_array_mut().unwrap();
        marks.push(json!(steps));

        let text = |key: &str| resource[key].as_str().unwrap();
        blocks[text("type")][text("name")] = json!({ name: configured });
    }
    bed.write("terraform.tfstate", with_url(state.to_string()))?;
    let blocks = json!({ "resource": blocks }).to_string();
    bed.write("override.tf.json", with_url(blocks))?;
    Ok(bed)
}

fn the_go_providers_own_blocks_plan_nothing() -> Result {
    let configured = json!({ "base_url": "URL", "authentication_method": "cert" });
    let mut stored = configured.clone();
    for unset in ["username", "password", "private_key", "ca_file"] {
        stored[unset] = Value::Null;
    }
    let bed = bed_on_go_state("webdav", &stored, &configured)?;
    for name in ["plain", "salted", "kept"] {
        bed.server()
            .write(&format!("/conf/{name}.txt"), "hello\n")?;
    }
    bed.apply([])?.assert_empty().assert_no_warnings();
    Ok(())
}

#[test]
fn a_stored_sftp_block_of_the_go_provider_is_read_by_our_names() -> Result {
    let stored = json!({
        "address": "127.0.0.1",
        "port": davkeep_tests::free_port(),
        "password": null,
        "known_hosts_entries": ["one", "two"],
        "known_hosts_files": [],
        "use_known_hosts": true,
    });
    let configured = json!({
        "host": "127.0.0.1",
        "port": stored["port"],
        "known_hosts": "one\ntwo",
    });
    let bed = bed_on_go_state("sftp", &stored, &configured)?;
    let plan = bed.step([]).arg("-refresh=false").plan()?;
    plan.assert_action("remotefs_directory.conf", None);
    let change = plan.change("remotefs_file.plain").unwrap();
    assert_eq!(change.before["sftp"], configured);
    Ok(())
}
