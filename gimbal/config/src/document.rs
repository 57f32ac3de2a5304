//! From bytes to a TOML tree, within the stack and heap that the image has at boot.

use alloc::format;

use toml::de::DeTable;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::MAX_FILE_BYTES;
use crate::error::Fault;

/// `tenant = [{ hosts = [` is as deep as a valid file goes.
const MAX_DEPTH: usize = 4;
/// The parser keeps about 50 bytes for each token.
const MAX_TOKENS: usize = 48 * 1024;
/// A bracket or dot can open a table, which takes about 1 KiB.
const MAX_OPENINGS: usize = 2560;

pub fn parse(bytes: &[u8]) -> Result<DeTable<'_>, Fault> {
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!("the file is larger than {} KiB", MAX_FILE_BYTES / 1024);
        return Err(Fault::new(0, cause));
    }
    let text = str::from_utf8(bytes).map_err(|error| not_utf8(error.valid_up_to()))?;
    // UTF-16 without a byte-order mark is valid UTF-8, with every other byte zero.
    if let Some(offset) = text.find('\0') {
        return Err(not_utf8(offset));
    }
    check_bounds(text)?;
    check_pasted(text)?;
    DeTable::parse(text).map(toml::Spanned::into_inner).map_err(|error| {
        // The message alone: the error's `Display` quotes the line, which may hold a secret.
        Fault::new(error.span().map_or(0, |span| span.start), error.message())
    })
}

fn not_utf8(offset: usize) -> Fault {
    let cause = "the file's encoding is not UTF-8 (it may be UTF-16 or a Windows code page); \
                 save it as UTF-8";
    Fault::new(offset, cause)
}

/// The parser's own limits are 80 brackets and 80 dots a key. They multiply to a tree thousands
/// deep, which is dropped by recursion, and they leave its size unbounded.
fn check_bounds(text: &str) -> Result<(), Fault> {
    let (mut depth, mut openings) = (0_usize, 0);
    for (count, token) in Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depth += 1;
                openings += 1;
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            TokenKind::Dot => openings += 1,
            _ => {}
        }
        let at = token.span().start();
        if depth > MAX_DEPTH {
            return Err(Fault::new(at, "brackets are nested too deeply, or were left open above"));
        }
        if count > MAX_TOKENS || openings > MAX_OPENINGS {
            return Err(Fault::new(at, "the file has too many keys, tables or values"));
        }
    }
    Ok(())
}

/// Names what pasting from a web page or chat leaves behind: no-break spaces, curly quotes and code
/// fences. The parser would only miss a quote, on a line that looks right.
fn check_pasted(text: &str) -> Result<(), Fault> {
    for token in Source::new(text).lex().filter(|token| token.kind() == TokenKind::Atom) {
        let word = text.get(token.span().start()..token.span().end()).unwrap_or_default();
        if let Some(stray) = word.chars().find(|&c| !c.is_ascii() || c == '`') {
            let cause = format!(
                "the character {stray:?} stands outside quotes; if it came with pasted text, \
                 retype the line with plain spaces and straight quotes, or delete it"
            );
            return Err(Fault::new(token.span().start(), cause));
        }
    }
    Ok(())
}
