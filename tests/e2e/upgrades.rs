//! Terraform states that release 0.1 wrote, with every type of resource, and the files that they
//! describe. They are in `tests/fixtures/release-0.1`.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::{Bed, Result, every_cli};
use davkeep_tests::{builder, repository, run};
use serde_json::Value;

every_cli!(a_state_of_release_0_1_plans_nothing);

/// Gives the bed the frozen state `name`, and copies its files into `root`. In the state, each
/// frozen text of `moves` gives way to the one of this run.
pub(crate) fn thaw(bed: &Bed, name: &str, root: &Path, moves: &[(&str, &str)]) -> Result {
    let frozen = repository().join("tests/fixtures/release-0.1").join(name);
    run(Command::new("cp").arg("-R").arg(frozen.join(".")).arg(root));

    let moved = |text: String| {
        let replace = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
        moves.iter().fold(text, replace)
    };
    let text = moved(fs::read_to_string(frozen.with_extension("json"))?);
    let mut state: Value = serde_json::from_str(&text)?;
    for resource in state["resources"].as_array_mut().unwrap() {
        if let Some(private) = resource["instances"][0].get_mut("private") {
            let bytes = STANDARD.decode(private.as_str().unwrap()).unwrap();
            let text = moved(String::from_utf8(bytes).unwrap());
            *private = STANDARD.encode(text).into();
        }
    }
    bed.write("terraform.tfstate", state.to_string())
}

fn bed_on_frozen_state() -> Result<Bed> {
    let bed = builder("upgrade").intercept().start()?;
    let server = bed.server();
    let moves = [("https://127.0.0.1:42145", server.url())];
    thaw(&bed, "webdav", &server.path(""), &moves)?;
    // Git keeps no empty folder.
    fs::create_dir_all(server.path("/own/directory"))?;
    bed.set_var("url", server.url());
    Ok(bed)
}

fn a_state_of_release_0_1_plans_nothing() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.step([]).arg("-refresh=false").plan()?.assert_empty();
    let applied = bed.apply([])?;
    applied.assert_empty().assert_sent_no("PUT");

    // This server never made the frozen identity and link.
    let strangers = ["remotefs_identity.own", "remotefs_boot_link.own"];
    for warning in &applied.diagnostics {
        let address = warning.address.as_deref().unwrap_or_default();
        assert!(strangers.contains(&address), "{applied}");
    }
    Ok(())
}

#[test]
fn a_state_of_release_0_1_still_notices_changes() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.server().write("/conf/local", "edited")?;
    bed.server().write("/conf/pinned", "edited")?;
    bed.server().remove("/site/index.html")?;
    bed.apply([("content", "new")])?
        .assert_updates("remotefs_file.tracked")
        .assert_updates("remotefs_file.salted")
        .assert_updates("remotefs_file.own")
        .assert_updates("remotefs_file.local")
        .assert_updates("remotefs_tree.site")
        .assert_warning("/conf/pinned")
        .assert_sent("PUT", 5);
    Ok(())
}

#[test]
fn what_release_0_1_wrote_is_destroyed() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.destroy([])?;
    for path in ["/conf", "/site", "/own/file", "/own/directory", "/own/site"] {
        assert!(!bed.server().exists(path), "{path}");
    }
    Ok(())
}
