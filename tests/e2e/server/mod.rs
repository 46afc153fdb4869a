mod access;
mod audit;
mod boot;
mod certificates;
mod conditions;
mod configuration;
mod crash_model;
pub(crate) mod crashes;
mod files;
mod history;
pub(crate) mod hosts;
mod ignition;
mod lifecycle;
mod limits;
pub(crate) mod local;
pub(crate) mod locks;
mod logs;
mod netboot;
pub(crate) mod properties;
mod requests;
mod test_mode;
mod trust;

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
