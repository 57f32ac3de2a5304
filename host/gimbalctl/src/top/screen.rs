//! The full-screen view.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::Sampler;
use gimbal_cli::text::printable;

/// The longest that a sample or a signal waits to be noticed.
const TICK: Duration = Duration::from_millis(50);
/// The title and the header, which do not scroll.
const FIXED_ROWS: usize = 2;

/// Shows samples until the user leaves or the target is lost.
pub fn show(mut sampler: Sampler, target: &str) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // On a thread of its own, so that keys work while the target is silent.
    let (sender, samples) = mpsc::sync_channel(0);
    thread::spawn(move || while sender.send(sampler.next()).is_ok() {});

    let mut screen = Screen::enter(format!("Gimbal at {target}    q quits, arrows scroll"))?;
    while !stop.load(Ordering::Relaxed) {
        if let Ok(sample) = samples.try_recv() {
            screen.lines = sample?.lines();
            screen.draw()?;
        }
        if !event::poll(TICK)? {
            continue;
        }
        if let Event::Key(key) = event::read()? {
            let page = usize::from(terminal::size()?.1).saturating_sub(FIXED_ROWS);
            screen.scroll = match key.code {
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                KeyCode::Up => screen.scroll.saturating_sub(1),
                KeyCode::Down => screen.scroll + 1,
                KeyCode::PageUp => screen.scroll.saturating_sub(page),
                KeyCode::PageDown => screen.scroll + page,
                _ => screen.scroll,
            };
        }
        screen.draw()?;
    }
    Ok(())
}

/// The terminal, which is restored when this is dropped.
struct Screen {
    title: String,
    lines: Vec<String>,
    scroll: usize,
}

impl Screen {
    fn enter(title: String) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let mut screen = Self { title, lines: vec!["taking the first sample".into()], scroll: 0 };
        execute!(io::stdout(), EnterAlternateScreen, Hide, terminal::DisableLineWrap)?;
        screen.draw()?;
        Ok(screen)
    }

    fn draw(&mut self) -> io::Result<()> {
        let (columns, rows) = terminal::size()?;
        let Some((header, body)) = self.lines.split_first() else { return Ok(()) };
        let page = usize::from(rows).saturating_sub(FIXED_ROWS);
        self.scroll = self.scroll.min(body.len().saturating_sub(page));
        let mut lines = [&self.title, header].into_iter().chain(&body[self.scroll..]);

        // One write of the whole frame, so that it does not flicker.
        let mut frame = Vec::new();
        for row in 0..rows {
            let line = printable(lines.next().map_or("", String::as_str));
            let line: String = line.chars().take(columns.into()).collect();
            let styled = match row {
                1 => line.reverse(),
                _ if line.starts_with("drive") => line.bold(),
                _ => line.stylize(),
            };
            queue!(frame, MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            queue!(frame, PrintStyledContent(styled))?;
        }
        let mut out = io::stdout();
        out.write_all(&frame)?;
        out.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Either fails only for a terminal that is gone.
        _ = execute!(io::stdout(), terminal::EnableLineWrap, Show, LeaveAlternateScreen);
        _ = terminal::disable_raw_mode();
    }
}
