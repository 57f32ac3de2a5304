//! `cargo xtask`: one command for each job.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use xtask::command::{Run, cargo, workspace_root};
use xtask::{boards, dist, guest, image, packages};

/// Sets up, builds, runs and tests Gimbal.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boot the image under QEMU, with drives in files
    #[command(disable_help_flag = true)]
    Run {
        /// Options for gimbal-qemu; `--yes` installs missing packages without asking
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Show a noisy neighbour with the scheduler off, and then on
    Demo {
        /// Install missing Debian packages without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Write the image to target/gimbal/Image, or into the folder in GIMBAL_OUT
    Image {
        /// Check this configuration and build it in
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Write the release archive and the Stingray bundles to target/gimbal/dist
    Dist {
        /// Check this configuration and build it into the Stingray bundle
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Put this compiled device tree into the FITs
        #[arg(long, value_name = "FILE")]
        dtb: Option<PathBuf>,
    },
    /// Run every test, the end-to-end suites included
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Install missing Debian packages without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Check formatting, and run clippy for this machine and for bare metal
    Lint,
    /// Measure or profile the image under QEMU, beside Linux nvmet
    #[command(disable_help_flag = true)]
    Bench {
        /// Options for gimbal-bench
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Evaluate the scheduler in the simulator, or with `rocksdb`, under RocksDB on the image
    #[command(disable_help_flag = true)]
    Eval {
        /// Options for gimbal-eval, or `rocksdb` and options for gimbal-rocksdb
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { args } => run(args),
        Task::Demo { yes } => {
            packages::ensure(&[packages::QEMU], yes)?;
            xtask::demo::run(&image::build(&output_folder()?.join("run"), None)?)
        }
        Task::Image { config } => {
            println!("{}", image::build(&output_folder()?, config.as_deref())?.display());
            Ok(())
        }
        Task::Dist { config, dtb } => {
            let folder = output_folder()?.join("dist");
            let paths = dist::build(&folder, config.as_deref(), dtb.as_deref())?;
            paths.iter().for_each(|path| println!("{}", path.display()));
            Ok(())
        }
        Task::Test { filter, yes } => test(filter, yes),
        Task::Lint => lint(),
        Task::Bench { args } => {
            exec(cargo(["run", "--release", "--package=gimbal-bench", "--"]).args(args))
        }
        Task::Eval { args } => {
            let (package, args) = match &args[..] {
                [first, rest @ ..] if first == "rocksdb" => ("gimbal-rocksdb", rest),
                all => ("gimbal-eval", all),
            };
            exec(cargo(["run", "--release", "--package", package, "--"]).args(args))
        }
    }
}

fn output_folder() -> Result<PathBuf> {
    match env::var_os("GIMBAL_OUT") {
        Some(folder) => Ok(folder.into()),
        None => Ok(workspace_root()?.join("target/gimbal")),
    }
}

fn run(mut args: Vec<OsString>) -> Result<()> {
    let yes = args.extract_if(.., |arg| arg == "--yes" || arg == "-y").count() > 0;
    let mut launcher = cargo(["run", "--package=gimbal-qemu", "--"]);
    if !args.iter().any(|arg| arg == "--help" || arg == "-h") {
        packages::ensure(&[packages::QEMU], yes)?;
        // In a folder of its own, to spare an image that has a configuration built in.
        launcher.arg("--image").arg(image::build(&output_folder()?.join("run"), None)?);
        launcher.arg("--dir").arg(workspace_root()?.join("gimbal-drives"));
        launcher.arg("--gimbalctl=cargo run --quiet --release --bin gimbalctl --");
    }
    exec(launcher.args(args))
}

fn test(filter: Option<String>, yes: bool) -> Result<()> {
    packages::ensure(
        &[
            &[packages::QEMU][..],
            &packages::NETWORK,
            &packages::ROCKSDB,
            &guest::TOOLS,
            &[packages::MKE2FS],
            &boards::TOOLS,
        ]
        .concat(),
        yes,
    )?;
    // The suites would build these too, but without showing progress.
    guest::ensure()?;
    xtask::promtool::ensure()?;
    image::compile()?;
    exec(cargo(["test", "--workspace", "--no-fail-fast", "--"]).args(filter))
}

fn lint() -> Result<()> {
    // A folder of its own lets this run beside the tests.
    let folder = workspace_root()?.join("target/lint");
    let clippy = |what: &[&str]| {
        let mut command = cargo(["clippy", "--target-dir"]);
        command.arg(&folder).args(what).args(["--", "--deny=warnings"]).run()
    };
    image::ensure_target()?;
    cargo(["fmt", "--all", "--check"]).run()?;
    clippy(&["--workspace", "--all-targets"])?;
    clippy(&["--package", image::PACKAGE, "--target", image::TARGET])
}

/// Becomes `command`, as `cargo run` does in its turn, so that a signal for this process reaches
/// the program itself and orphans nothing.
fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).with_context(|| format!("cannot run {command:?}"))
}
