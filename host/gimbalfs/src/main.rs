//! The `gimbalfs` program.

fn main() -> std::process::ExitCode {
    gimbalfs::Cli::main()
}
