//! Typed access to the TOML tree. Each value knows its key and place, so each fault names both.
//!
//! Serde's derived messages would echo a mistyped value whole, secret or not.

use alloc::format;
use alloc::vec::Vec;
use core::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Fault, Quoted};
use crate::units;

/// A table that holds no unknown key.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    entries: &'a DeTable<'a>,
    offset: usize,
}

/// The value of a key, or an element of its list.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, keys: &[&str]) -> Result<Self, Fault> {
        Self { entries, offset: 0 }.allowing(keys, "at the top level")
    }

    fn allowing(self, keys: &[&str], place: impl Display) -> Result<Self, Fault> {
        let unknown = self.entries.keys().filter(|key| !keys.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(self) };
        let name = key.get_ref().as_ref();
        let cause = if crate::KEYS.contains(&name) {
            format!("`{name}` does not belong {place}; move it above the first [table]")
        } else {
            format!("unknown key {} {place}; the keys are {}", Quoted(name), keys.join(", "))
        };
        Err(Fault::new(key.span().start, cause))
    }

    pub fn get(self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|value| Value { key, value })
    }

    pub fn require(self, key: &'static str) -> Result<Value<'a>, Fault> {
        self.get(key).ok_or_else(|| self.fault(format_args!("this table needs the key `{key}`")))
    }

    /// Replaces the default in `field` if the table has `key`.
    pub fn set<T>(
        self,
        key: &'static str,
        field: &mut T,
        read: impl FnOnce(Value<'a>) -> Result<T, Fault>,
    ) -> Result<(), Fault> {
        if let Some(value) = self.get(key) {
            *field = read(value)?;
        }
        Ok(())
    }

    /// A fault of the table as a whole, reported at its header.
    pub fn fault(self, cause: impl Display) -> Fault {
        Fault::new(self.offset, cause)
    }
}

impl<'a> Value<'a> {
    /// A fault whose message is the key followed by `predicate`.
    pub fn fault(self, predicate: impl Display) -> Fault {
        Fault::new(self.value.span().start, format_args!("`{}` {predicate}", self.key))
    }

    pub fn boolean(self) -> Result<bool, Fault> {
        let value = self.value.get_ref().as_bool();
        value.ok_or_else(|| self.fault("must be true or false, without quotes"))
    }

    pub fn text(self) -> Result<&'a str, Fault> {
        self.value.get_ref().as_str().ok_or_else(|| self.fault("must be text in quotes"))
    }

    /// The meaning of one of the words in `choices`.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Fault> {
        let text = self.text()?;
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            self.fault(format_args!("is {}; use \"{}\"", Quoted(text), words.join("\" or \"")))
        })
    }

    /// A plain whole number, for keys that have no unit or carry it in their name.
    pub fn integer(self) -> Result<u64, Fault> {
        let integer = self.value.get_ref().as_integer();
        integer
            .and_then(|n| u64::from_str_radix(n.as_str(), n.radix()).ok())
            .ok_or_else(|| self.fault("must be a whole number, not negative and without quotes"))
    }

    /// A whole number, or text that `parse` turns into one.
    pub fn quantity(self, parse: fn(&str) -> Result<u64, units::Error>) -> Result<u64, Fault> {
        let Some(text) = self.value.get_ref().as_str() else { return self.integer() };
        parse(text).map_err(|cause| self.fault(format_args!("is {}: {cause}", Quoted(text))))
    }

    /// The elements of a list. `example` shows how one is written.
    pub fn list(self, example: &str) -> Result<impl Iterator<Item = Self> + use<'a>, Fault> {
        let list = self.value.get_ref().as_array();
        let list = list.ok_or_else(|| self.fault(format_args!("must be a list: {example}")))?;
        Ok(list.iter().map(move |value| Self { value, ..self }))
    }

    /// A table with no keys but `keys`. `header` shows how it is written.
    pub fn table(self, header: &str, keys: &[&str]) -> Result<Table<'a>, Fault> {
        let entries = self.value.get_ref().as_table();
        let entries =
            entries.ok_or_else(|| self.fault(format_args!("must be a table: {header}")))?;
        Table { entries, offset: self.value.span().start }
            .allowing(keys, format_args!("in {header}"))
    }
}
