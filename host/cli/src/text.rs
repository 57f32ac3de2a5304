//! Text for people.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// The text with nothing in it that a terminal would obey, but for line breaks.
pub fn printable(text: &str) -> String {
    // Escaping runs, not characters, lets a combining mark stay on its letter.
    let kept = ['\n', '"', '\'', '\\'];
    let escape = |run: &str| {
        let (body, end) = run.split_at(run.trim_end_matches(kept).len());
        format!("{}{end}", body.escape_debug())
    };
    text.split_inclusive(kept).map(escape).collect()
}

/// Rows in aligned columns: the first `left` to the left, and the others to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    left: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let escaped = |row: [String; N]| row.map(|cell| printable(&cell).replace('\n', "\\n"));
    let rows: Vec<_> =
        [header.map(String::from)].into_iter().chain(rows.into_iter().map(escaped)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < left { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The value, or a dash.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A size in the largest binary unit that it fills, rounded down so that it never promises more.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let hundredths = (u128::from(bytes) * 100) >> (10 * power);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{} {unit}", hundredths as f64 / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_never_round_up() {
        let sizes = [0, 64 << 20, 3 << 29, (4 << 30) - 1, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "64 MiB", "1.5 GiB", "3.99 GiB", "15.99 EiB"]);
    }

    #[test]
    fn text_stays_text() {
        let text = "\"e\u{301}\" it's a\\b\n";
        assert_eq!(printable(text), text);
        assert_eq!(printable("\x1b[2J\r\u{202e}"), r"\u{1b}[2J\r\u{202e}");
        assert_eq!(table(["A"], 1, [["x\ny".into()]]), "A\nx\\ny\n");
    }
}
