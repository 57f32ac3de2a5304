//! Questions and progress, on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gimbal_cli::text::printable;
use gimbal_manage::api::{Error, ErrorKind, PROGRESS_DONE};

/// Work that ends sooner shows no progress, which would only flicker.
const DELAY: Duration = Duration::from_millis(300);
const WIDTH: usize = 24;

/// Goes on only if the user, at a terminal, agrees that the command does `loss`.
pub fn confirm(loss: &str) -> Result<()> {
    let refusal = |message| Error::new(ErrorKind::Refused, message);
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        refusal(format!("this {loss}, and there is no terminal to ask at; pass --yes to go ahead"))
    );
    write!(io::stderr(), "This {}. Go ahead? [y/N] ", printable(loss))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agreed, refusal("nothing was changed".into()));
    Ok(())
}

/// A progress bar that leaves nothing behind when dropped.
pub struct Bar {
    label: &'static str,
    start: Instant,
    drawn: bool,
}

impl Bar {
    pub fn new(label: &'static str) -> Self {
        Self { label, start: Instant::now(), drawn: false }
    }

    pub fn show(&mut self, thousandths: u32) {
        let elapsed = self.start.elapsed();
        if elapsed < DELAY || !io::stderr().is_terminal() {
            return;
        }
        let done = (f64::from(thousandths) / f64::from(PROGRESS_DONE)).min(1.0);
        let bar = "#".repeat((done * WIDTH as f64) as usize);
        let mut line = format!("{} [{bar:WIDTH$}] {:5.1}%", self.label, done * 100.0);
        if thousandths > 0 {
            let left = elapsed.mul_f64(1.0 / done - 1.0).as_secs() + 1;
            line += &format!(", {} left", humantime::format_duration(Duration::from_secs(left)));
        }
        self.drawn = true;
        redraw(&line);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.drawn {
            redraw("");
        }
    }
}

/// A terminal that has gone away is no reason to stop waiting.
fn redraw(line: &str) {
    let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
}
