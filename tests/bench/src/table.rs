//! Results as Markdown, printed a row at a time.

/// Starts each line of results, which shares standard output with the machines' consoles.
pub const RESULT: &str = "result: ";

pub fn line(text: &str) {
    println!("{RESULT}{text}");
}

/// Opens a table. Its first column is text and the others are figures.
pub fn start(title: &str, columns: &[&str]) {
    for text in ["", &format!("### {title}"), ""] {
        line(text);
    }
    row(columns);
    line(&format!("|---|{}", "--:|".repeat(columns.len() - 1)));
}

pub fn row(cells: &[impl AsRef<str>]) {
    let cells: Vec<_> = cells.iter().map(AsRef::as_ref).collect();
    line(&format!("| {} |", cells.join(" | ")));
}

/// Rounded, with commas.
pub fn whole(value: f64) -> String {
    let mut text = format!("{:.0}", value.abs());
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    if value <= -0.5 { format!("-{text}") } else { text }
}

pub fn times(value: f64, base: f64) -> String {
    format!("{:.2}x", value / base)
}

/// How far `value` is above `base`.
pub fn change(value: f64, base: f64) -> String {
    format!("{:+.1}%", (value / base - 1.0) * 100.0)
}

pub fn verdict(goal: &str, met: bool) -> String {
    format!("{goal}: {}", if met { "met" } else { "**missed**" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_rounded_and_grouped() {
        let shown = [-0.2, 999.4, 999.6, 615_983.0, -1_234_567.0].map(whole);
        assert_eq!(shown, ["0", "999", "1,000", "615,983", "-1,234,567"]);
        assert_eq!([change(210.0, 200.0), change(150.0, 200.0)], ["+5.0%", "-25.0%"]);
    }
}
