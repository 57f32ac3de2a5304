//! The console of a real board.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::Path;

use rustix::fs::{Mode, OFlags, fcntl_setfl};
use rustix::termios::{self, ControlModes, OptionalActions};

/// What the Stingray's firmware sets. The image keeps it.
const BAUD: u32 = 115_200;

/// Opens a serial port at 115200 8N1, or a capture of one. Nothing is ever sent, not even an echo.
pub fn open_serial(path: &Path) -> io::Result<BufReader<File>> {
    // Without NONBLOCK, opening waits for a carrier that a three-wire cable never brings.
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let port = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if port.is_terminal() {
        let mut settings = termios::tcgetattr(&port)?;
        settings.make_raw();
        settings.set_speed(BAUD)?;
        settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
        settings.control_modes -= ControlModes::CSTOPB | ControlModes::CRTSCTS;
        settings.input_modes -= termios::InputModes::IXOFF;
        termios::tcsetattr(&port, OptionalActions::Now, &settings)?;
    }
    fcntl_setfl(&port, OFlags::empty())?;
    Ok(BufReader::new(port))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Console, Line, Symbols};
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    use std::io::Write;

    #[test]
    fn a_port_is_read_raw_at_the_boards_speed() {
        let board = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        unlockpt(&board).unwrap();
        let name = ptsname(&board, Vec::new()).unwrap();
        let port = open_serial(name.to_str().unwrap().as_ref()).unwrap();
        let settings = termios::tcgetattr(port.get_ref()).unwrap();
        assert_eq!(settings.input_speed(), BAUD);
        assert!(!settings.local_modes.contains(termios::LocalModes::ECHO));

        let mut board = File::from(board);
        board.write_all(b"one\r\n\x1b_gAQIA\x1b\\two\x04\r\n").unwrap();
        let lines: Vec<_> =
            Console::new(port, Symbols::default()).take(3).map(Result::unwrap).collect();
        assert!(matches!(lines[1], Line::Log(_)));
        assert_eq!([&lines[0], &lines[2]].map(Line::to_string), ["one", "two\\u{4}"]);
    }
}
