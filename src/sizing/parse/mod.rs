//! Values as people type them, in flags and in annotations. Each error says what was expected.

pub mod sizes;

pub(crate) use crate::model::parse_name as name;

/// An empty value is usually a script's unset variable, and an empty selector matches everything.
pub fn text(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("must not be empty".into()),
        text => Ok(text.into()),
    }
}

/// From 0 to 100, with or without its sign.
pub(crate) fn percentage(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').trim().parse() {
        Ok(share @ 0.0..=100.0) => Ok(share),
        _ => Err("expected a percentage from 0 to 100, such as 80%".into()),
    }
}
