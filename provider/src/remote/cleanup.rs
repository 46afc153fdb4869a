use std::sync::LazyLock;

use tokio_util::task::TaskTracker;

/// The tasks that remove what interrupted transfers have left on a host. The process waits for
/// them before it ends.
pub(crate) static CLEANUP_TASKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
