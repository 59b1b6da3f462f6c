//! Showing the library's events on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::layer::SubscriberExt;

use super::output::to_stderr;

pub(super) fn start(verbosity: u8) {
    let filter = match (verbosity, std::env::var("RUST_LOG")) {
        (0, Ok(filter)) if !filter.is_empty() => match filter.parse() {
            Ok(filter) => filter,
            Err(cause) => return to_stderr(format_args!("note: RUST_LOG is ignored: {cause}")),
        },
        (0, _) => return,
        (1, _) => Targets::new().with_default(LevelFilter::DEBUG),
        _ => Targets::new().with_default(LevelFilter::TRACE),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_timer(uptime());
    let subscriber = tracing_subscriber::registry().with(lines.log_internal_errors(false));
    tracing::subscriber::set_global_default(subscriber.with(filter)).expect("it is the first");
}
