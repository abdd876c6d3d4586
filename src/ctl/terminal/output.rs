//! The formats of `-o`: documents and names for scripts, and short lists for people.

use crate::ctl::{Error, terminal};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::Value;
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Output {
    Text,
    Wide,
    Json,
    Yaml,
    Name,
}

impl Output {
    pub(crate) fn is_document(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// For a verb that has no table.
    pub(crate) fn document_parser() -> impl TypedValueParser<Value = Self> {
        let output = |name: String| {
            if name == "yaml" {
                Self::Yaml
            } else {
                Self::Json
            }
        };
        PossibleValuesParser::new(["json", "yaml"]).map(output)
    }
}

/// In JSON, or else in YAML.
pub(crate) fn document(value: &impl Serialize, output: Output) -> Result<String, Error> {
    Ok(match output {
        Output::Yaml => (serde_saphyr::to_string(value).map_err(io::Error::other)?)
            .trim_end()
            .into(),
        _ => serde_json::to_string_pretty(value).map_err(io::Error::from)?,
    })
}

pub(crate) fn print_document(value: &Value, output: Output) -> Result<(), Error> {
    Ok(terminal::print(&document(value, output)?)?)
}

/// As `kubectl get -o name` gives claims.
pub(crate) fn names<'a>(claims: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = claims
        .map(|name| format!("persistentvolumeclaim/{name}"))
        .collect();
    names.join("\n")
}

/// The first few, and how many more there are.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown = if names.len() > 4 { 3 } else { names.len() };
    let first: Vec<_> = names[..shown].iter().map(AsRef::as_ref).collect();
    match names.len() - shown {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
