//! The `gimbalctl` program.

fn main() -> std::process::ExitCode {
    gimbalctl::Cli::main().into()
}
