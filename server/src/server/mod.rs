//! The public interface. It starts a server, keeps its settings current, and stops it.

mod builder;
mod certificates;
mod folders;
mod housekeeping;
mod records;
mod reload;
mod running;
mod start;
mod test_mode;

pub use builder::Builder;
pub use certificates::Certificates;
pub use records::Records;
pub use running::Server;
