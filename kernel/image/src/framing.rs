//! How lines of text and log frames look on the serial line.

use base64ct::{Base64, Encoding};
use core::fmt::{self, Display, Write};

/// Sends `text` as one line. Control characters are escaped, so text that came from a user can
/// neither drive the terminal nor pass for another line or a frame.
pub fn line(text: impl Display, mut send: impl FnMut(u8)) {
    b"gimbal: ".iter().copied().for_each(&mut send);
    // Only `text` can fail, and what it wrote until then is still worth a line.
    let _ = write!(Escaped(&mut send), "{text}");
    b"\r\n".iter().copied().for_each(send);
}

struct Escaped<F>(F);

impl<F: FnMut(u8)> Write for Escaped<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if character.is_control() {
                character.escape_default().for_each(|ascii| self.0(ascii as u8));
            } else {
                character.encode_utf8(&mut [0; 4]).bytes().for_each(&mut self.0);
            }
        }
        Ok(())
    }
}

const OPEN: &[u8] = b"\x1b_g";
const CLOSE: &[u8] = b"\x1b\\";

/// How many bytes [`frame`] sends for `len`.
pub const fn framed_len(len: usize) -> usize {
    OPEN.len() + len.div_ceil(3) * 4 + CLOSE.len()
}

/// Sends `bytes` in base64 inside an APC string, which terminals do not show.
pub fn frame(bytes: &[u8], mut send: impl FnMut(u8)) {
    OPEN.iter().copied().for_each(&mut send);
    for group in bytes.chunks(3) {
        Base64::encode(group, &mut [0; 4]).unwrap_or_default().bytes().for_each(&mut send);
    }
    CLOSE.iter().copied().for_each(send);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_line() {
        let mut sent = Vec::new();
        line("é\r\n\x1b_g\u{9b}\\", |byte| sent.push(byte));
        assert_eq!(str::from_utf8(&sent), Ok("gimbal: é\\r\\n\\u{1b}_g\\u{9b}\\\r\n"));
    }

    #[test]
    fn a_frame_is_padded_base64_in_an_apc_string() {
        let mut sent = Vec::new();
        frame(b"\xfb\xffab\0", |byte| sent.push(byte));
        assert_eq!(sent, b"\x1b_g+/9hYgA=\x1b\\");
        assert_eq!(sent.len(), framed_len(5));
    }
}
