use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use davkeep::{Certificates, Server};

const RULES: &str = r#"
[[allow]]
who = "cert:reader"
path = "/reports"
access = "read"
"#;

fn main() -> Result<(), Box<dyn Error>> {
    fs::write("davkeep.toml", RULES)?;
    let server = Server::builder()
        .root("files")
        .state("state")
        .config("davkeep.toml")
        .start()?;

    let day = Duration::from_secs(86_400);
    let reader = Certificates::open(server.state())?.issue("reader", day, None)?;
    let pair = reader.certificate + &reader.key.ok_or("no key was made")?;
    let mut private = File::options();
    private.write(true).create(true).truncate(true).mode(0o600);
    private.open("reader.pem")?.write_all(pair.as_bytes())?;
    fs::write("ca.crt", reader.authorities)?;

    println!("Press Enter to stop serving at {}", server.url());
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}
