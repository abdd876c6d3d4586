//! A bearer token in a file that kubelet rotates.
//!
//! kube reads such a file too, but fails on a trailing newline and keeps a rejected token for up to a minute.

use super::config::ConfigError;
use http::HeaderValue;
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

const MAX_AGE: Duration = Duration::from_secs(10);

pub struct TokenFile {
    path: PathBuf,
    header: HeaderValue,
    good_until: Instant,
}

impl TokenFile {
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        Ok(Self { header: read(&path)?, path, good_until: Instant::now() + MAX_AGE })
    }

    pub fn header(&mut self) -> HeaderValue {
        if Instant::now() >= self.good_until {
            // A file that has gone missing leaves the last token in use.
            if let Ok(header) = read(&self.path) {
                self.header = header;
            }
            self.good_until = Instant::now() + MAX_AGE;
        }
        self.header.clone()
    }

    pub fn rejected(&mut self) {
        self.good_until = Instant::now();
    }
}

fn read(path: &Path) -> Result<HeaderValue, ConfigError> {
    let fail = |cause: &dyn std::fmt::Display| ConfigError(format!("token file {}: {cause}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| fail(&error))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Err(fail(&"it is empty"));
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| fail(&"it holds no token"))?;
    header.set_sensitive(true);
    Ok(header)
}
