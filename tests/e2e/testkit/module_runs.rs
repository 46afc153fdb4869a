//! `davkeep-test` runs a module's steps, harms nothing, and leaves nothing behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use davkeep_tests::{
    Daemon, assert_contains, davkeep_test, eventually, names, repository, shell_in, tools,
};
use rustix::process::Signal;
use tempfile::TempDir;

const FILE: &str = r#"
    variable "text" { default = "the first text" }
    resource "remotefs_file" "it" {
      path           = "/a"
      inline_content = var.text
    }"#;

/// The folder `module`, beside `tmp`, which is the run's `TMPDIR`.
pub(crate) struct Module(TempDir);

impl Module {
    pub(crate) fn new(main: &str) -> Self {
        let module = Self(TempDir::new().unwrap());
        fs::create_dir(module.path("../tmp")).unwrap();
        module.write("main.tf", main);
        if main.contains("remotefs_") {
            let providers = fs::read_to_string(repository().join("tests/modules/providers.tf"));
            module.write("providers.tf", &providers.unwrap());
        }
        module
    }

    fn path(&self, name: &str) -> PathBuf {
        let folder = self.0.path();
        name.strip_prefix("../")
            .map_or(folder.join("module").join(name), |it| folder.join(it))
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self) -> Command {
        let mut command = davkeep_test();
        command
            .current_dir(self.path(""))
            .env("TMPDIR", self.path("../tmp"))
            .env("OUTSIDE", self.0.path());
        command
    }

    fn on_one_cli(&self) -> Command {
        let mut command = self.command();
        command.arg("--cli").arg(tools().join("bin/tofu"));
        command
    }

    /// Runs it on both CLIs. Returns all that it printed.
    #[track_caller]
    pub(crate) fn test(&self, status: i32, env: &[(&str, String)]) -> String {
        output_of(self.command().envs(env.iter().cloned()), status)
    }

    #[track_caller]
    fn test_with(&self, steps: &str, status: i32) -> String {
        self.write("davkeep-test.toml", steps);
        output_of(&mut self.on_one_cli(), status)
    }
}

#[track_caller]
fn output_of(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[test]
fn the_steps_of_the_manual_pass() {
    let page = fs::read_to_string(repository().join("docs/modules.md")).unwrap();
    let blocks = page.split("```toml\n").skip(1);
    let steps = String::from_iter(
        blocks
            .map(|rest| rest.split("```").next().unwrap())
            .filter(|it| it.contains("[[step]]")),
    );
    let module = Module::new(
        page.split("```terraform\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    );
    fs::remove_file(module.path("providers.tf")).unwrap();
    let steps = format!("\u{feff}{}", steps.replace('\n', "\r\n"));
    assert_contains(module.test_with(&steps, 0), "ok         step 5");
}

#[test]
fn a_failed_step_shows_the_difference_and_is_destroyed() {
    let module = Module::new(FILE);
    for (keys, difference) in [
        ("plan = {}", "unexpected: update remotefs_file.it"),
        ("changed = ['/b']", "missing:    /b"),
        (
            "error = 'oh no'",
            "it had to fail with \"oh no\", but succeeded",
        ),
    ] {
        let steps = format!(
            "[[step]]\n[[step]]\nname = '<&>'\nvars.text = 'another text'\n{keys}\n[[step]]"
        );
        module.write("davkeep-test.toml", &steps);
        let output = output_of(module.on_one_cli().args(["--junit", "../junit.xml"]), 1);
        for part in [
            difference,
            "FAILED     step 2",
            "skipped    step 3",
            "ok         destroy",
        ] {
            assert_contains(&output, part);
        }
    }
    let junit = fs::read(module.path("../junit.xml")).unwrap();
    assert_contains(&junit, r#"tests="5" failures="1" errors="0" skipped="1""#);
    assert_contains(&junit, "step 2: &lt;&amp;&gt;");
    assert_eq!(names(module.path("../tmp")), [""; 0]);
}

#[test]
fn a_wrong_file_is_refused_with_its_line_before_anything_runs() {
    let module = Module::new(FILE);
    for (line, cause) in [
        ("plans = {}", "unknown field `plans`"),
        ("plan = { a = 'recreate' }", "unknown variant `recreate`"),
        (
            "vars = { txt = 'a secret' }",
            "the module has no variable \"txt\"",
        ),
        ("changed = ['a']", "a path on the server starts with /"),
    ] {
        let output = module.test_with(&format!("[[step]]\n{line}"), 2);
        assert_contains(&output, &format!("davkeep-test.toml, line 2: {cause}"));
        assert_eq!(output.lines().count(), 1, "{output}");
    }
}

#[test]
fn it_reaches_sibling_folders_and_touches_neither_the_module_nor_its_backend() {
    let module = Module::new(
        r#"
        terraform {
          backend "local" { path = "../real.tfstate" }
        }
        module "child" { source = "../child" }
        resource "local_file" "it" {
          filename = "copy"
          content  = "${module.child.text} ${file("../data/text")}"
        }"#,
    );
    module.write("../child/main.tf", r#"output "text" { value = "child" }"#);
    module.write("../data/text", "data");
    module.write("../real.tfstate", "precious");
    module.write(
        "davkeep-test.toml",
        "[[step]]\nafter = 'grep \"child data\" copy'",
    );
    let listing = || {
        shell_in(
            &module.path(".."),
            "find . -path ./tmp -prune -o -printf '%p %T@\\n'",
        )
    };
    let before = listing();
    assert_contains(module.test(0, &[]), "acts for real");
    assert_eq!(listing(), before);
}

#[test]
fn an_import_and_another_server_need_real() {
    let import =
        "import {\n to = terraform_data.it\n id = \"it\"\n}\nresource \"terraform_data\" \"it\" {}";
    let module = Module::new(import);
    assert_contains(
        module.test_with("", 2),
        "the plan imports terraform_data.it",
    );
    module.test_with("real = true", 0);

    let other = davkeep_tests::Davkeep::start(&[]);
    let url = &other.connection.url;
    let module = Module::new(&FILE.replace(
        "path  ",
        &format!("webdav = {{ base_url = \"{url}\" }}\npath"),
    ));
    assert_contains(module.test(2, &[]), &format!("remotefs would use {url}"));
}

#[test]
fn a_variable_that_cannot_be_read_is_never_clean() {
    let module = Module::new("variable \"token\" { ephemeral = true }");
    module.write("a.auto.tfvars", "token = ");
    assert!(!module.test_with("", 2).contains("ok "));
}

#[test]
fn a_failed_destroy_keeps_the_state() {
    let module = Module::new(
        "resource \"terraform_data\" \"it\" {\n lifecycle { prevent_destroy = true }\n}",
    );
    let output = module.test_with("", 1);
    let path = output
        .split("The state is kept: ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    assert_contains(fs::read(path).unwrap(), "terraform_data");
}

#[test]
fn ctrl_c_destroys_and_leaves_no_process() {
    let module = Module::new(
        r#"
        resource "terraform_data" "made" {
          provisioner "local-exec" {
            when    = destroy
            command = "touch $OUTSIDE/destroyed"
          }
        }
        resource "terraform_data" "slow" {
          depends_on = [terraform_data.made]
          provisioner "local-exec" { command = "echo $$ >$OUTSIDE/provisioner; exec sleep 600" }
        }"#,
    );
    module.write(
        "davkeep-test.toml",
        "[[step]]\nbefore = 'sleep 600 & echo $! >$OUTSIDE/script'",
    );
    let mut test = Daemon::spawn(&mut module.on_one_cli());
    let pid = |name: &str| fs::read_to_string(module.path(name)).unwrap_or_default();
    eventually("the apply runs", || pid("../provisioner").ends_with('\n'));
    test.signal(Signal::INT);
    eventually("it has ended", || !test.is_running());
    assert!(module.path("../destroyed").exists(), "{}", test.log());
    for name in ["../provisioner", "../script"] {
        let command_line = format!("/proc/{}/cmdline", pid(name).trim());
        eventually(name, || {
            fs::read(&command_line).unwrap_or_default().is_empty()
        });
    }
    assert_eq!(names(module.path("../tmp")), [""; 0]);
}

#[test]
fn a_plain_variable_that_a_called_module_takes_as_a_secret_leaks() {
    let module = Module::new(
        "variable \"it\" {}\nmodule \"child\" {\n source = \"./child\"\n password = var.it\n}",
    );
    module.write(
        "child/main.tf",
        "variable \"password\" { ephemeral = true }",
    );
    let output = module.test_with("[[step]]\nvars.it = 'correct horse'", 1);
    assert_contains(output, "source: a called module's secret, var.it");
}

#[test]
fn an_allowed_sensitive_variable_is_still_hidden_and_found_elsewhere() {
    let variable = "variable \"it\" { sensitive = true }\n";
    let steps = "allow = ['var.it']\n[[step]]\nvars.it = 'correct horse'\n";
    Module::new(variable).test_with(steps, 0);

    let module = Module::new(&format!(
        "{variable}output \"it\" {{ value = nonsensitive(var.it) }}"
    ));
    let output = module.test_with(
        &format!("{steps}after = 'echo correct horse | tee app.log; false'"),
        1,
    );
    for part in ["\noutput.it\n", "\n(secret)\n", "(work/app.log)"] {
        assert_contains(&output, part);
    }
}

#[test]
fn a_field_of_an_ephemeral_variable_can_be_allowed() {
    let module = Module::new(
        "variable \"login\" { ephemeral = true }\noutput \"user\" { value = \"postgres\" }",
    );
    let step = "[[step]]\nvars.login = { user = 'postgres', password = 'correct horse' }";
    assert_contains(
        module.test_with(step, 1),
        "source: the ephemeral var.login.user",
    );
    module.test_with(&format!("allow = ['var.login.user']\n{step}"), 0);
}
