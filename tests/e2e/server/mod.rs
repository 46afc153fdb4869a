mod access;
mod boot;
mod certificates;
mod configuration;
mod crashes;
mod files;
mod lifecycle;
mod limits;
mod locks;
mod mounts;
mod properties;

use davkeep::Server;
use davkeep_tests::Client;

/// A server in this process, and `admin`'s client.
fn start() -> (Server, Client) {
    let server = Server::builder().start().unwrap();
    let client = Client::admin(server.connection());
    (server, client)
}

/// A rule, as the configuration spells it.
pub(crate) fn allow(who: &str, path: &str, access: &str) -> String {
    format!("[[allow]]\nwho = \"{who}\"\npath = \"{path}\"\naccess = \"{access}\"\n")
}
