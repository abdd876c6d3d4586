//! The values of the sidecar's own flags.

use crate::{
    model::{go, parse_name},
    telemetry::http::Endpoint,
};
use std::{path::PathBuf, time::Duration};

type Parsed<T> = Result<T, String>;

/// A flag that is unset when its value is empty, as charts often leave it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blankable<T>(pub Option<T>);

impl<T> Blankable<T> {
    pub(crate) fn get(flag: &Option<Self>) -> Option<&T> {
        flag.as_ref()?.0.as_ref()
    }

    fn parse(text: &str, parse: impl FnOnce() -> Parsed<T>) -> Parsed<Self> {
        (!text.is_empty()).then(parse).transpose().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pairs<V>(pub Vec<(String, V)>);

pub(crate) fn positive_duration(text: &str) -> Parsed<Duration> {
    Some(go::duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("must be above zero".into())
}

pub(crate) fn positive_count(text: &str) -> Parsed<u32> {
    Some(go::count(text)?)
        .filter(|count| *count > 0)
        .ok_or("must be above zero".into())
}

pub(crate) fn rate(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|rate: &f64| !rate.is_nan())
        .ok_or("expected a number".into())
}

pub(crate) fn socket(text: &str) -> Parsed<PathBuf> {
    let path = text
        .strip_prefix("unix://")
        .or(text.strip_prefix("unix:"))
        .unwrap_or(text);
    if path.is_empty() || path.contains("://") {
        return Err("expected the path of a unix socket, or a unix:// URL".into());
    }
    match std::os::unix::net::SocketAddr::from_pathname(path) {
        Ok(_) => Ok(path.into()),
        Err(error) => Err(error.to_string()),
    }
}

pub(crate) fn path(text: &str) -> Parsed<Blankable<PathBuf>> {
    Blankable::parse(text, || Ok(text.into()))
}

pub(crate) fn namespace(text: &str) -> Parsed<Blankable<String>> {
    Blankable::parse(text, || parse_name(text))
}

pub(crate) fn server(text: &str) -> Parsed<Blankable<http::Uri>> {
    Blankable::parse(text, || {
        let url = if text.contains("://") {
            text.into()
        } else {
            format!("https://{text}")
        };
        let url = url
            .parse::<http::Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.ok_or("expected a URL such as https://127.0.0.1:6443".into())
    })
}

pub(crate) fn endpoint(text: &str) -> Parsed<Blankable<Endpoint>> {
    Blankable::parse(text, || {
        let parts = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or("expected an address such as :8080 or localhost:8204")?;
        Ok(Endpoint {
            host: host.trim_start_matches('[').trim_end_matches(']').into(),
            port,
        })
    })
}

pub(crate) fn url_path(text: &str) -> Parsed<String> {
    text.starts_with('/')
        .then(|| text.into())
        .ok_or("must start with /".into())
}

pub(crate) fn labels(text: &str) -> Parsed<Pairs<String>> {
    pairs(text, ':', |value| {
        if value.contains(':') {
            Err("expected key:value".into())
        } else {
            Ok(value.into())
        }
    })
}

pub(crate) fn gates(text: &str) -> Parsed<Pairs<bool>> {
    pairs(text, '=', |value| Ok(go::boolean(value)?))
}

fn pairs<V>(text: &str, separator: char, value: impl Fn(&str) -> Parsed<V>) -> Parsed<Pairs<V>> {
    let pair = |item: &str| match item
        .split_once(separator)
        .filter(|(key, _)| !key.trim().is_empty())
    {
        Some((key, text)) => Ok((
            key.trim().into(),
            value(text.trim()).map_err(|why| format!("{item:?}: {why}"))?,
        )),
        None => Err(format!("{item:?}: expected key{separator}value")),
    };
    text.split(',')
        .filter(|item| !item.trim().is_empty())
        .map(pair)
        .collect::<Parsed<_>>()
        .map(Pairs)
}
