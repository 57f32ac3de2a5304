//! A harness for running the real image: a private network, targets, and a stock Linux host.
//!
//! It serves tests and benchmarks, so it reports a failure by panicking. Consoles are copied to
//! standard output, which libtest shows for a test that fails.
//!
//! ```no_run
//! use gimbal_e2e::{Guest, Target, isolated};
//!
//! isolated(|lan| {
//!     let config = format!("allow_any_host = true\n{}", lan.target_config());
//!     let mut target = Target::new(&config, 1);
//!     target.machine.network = lan.tap(1);
//!     let _running = target.serve();
//!     let mut guest = Guest::on(lan);
//!     guest.run(&format!("nvme discover -t tcp -a {} -s 8009", lan.target_address()));
//! });
//! ```

mod cable;
mod debugger;
mod guest;
mod ledger;
mod metrics;
mod namespace;
mod operator;
mod target;
mod terminal;

pub use cable::{Cable, Loss};
pub use debugger::{Debugger, Paused};
pub use guest::Guest;
pub use ledger::Ledger;
pub use metrics::{family, metrics_table, scrape};
pub use namespace::{Lan, in_namespace, isolated, measured};
pub use operator::{MIB, Operator, Tenant, host, new_secret};
pub use target::{Target, connect_all, image};
pub use terminal::{PATIENCE, Running, Terminal, eventually};
