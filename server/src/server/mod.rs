//! The public interface. It starts a server, keeps its settings current, and stops it.

mod builder;
mod certificates;
mod check;
mod folders;
mod housekeeping;
mod options;
mod records;
mod reload;
mod running;
mod start;
mod temporary;
mod test_mode;

pub use builder::Builder;
pub use certificates::Certificates;
pub use records::Records;
pub use running::Server;
