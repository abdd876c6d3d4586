//! A bearer token in a file that kubelet rotates.
//!
//! kube reads such a file too, but fails on a trailing newline.

use super::ConfigError;
use http::{HeaderValue, Request, header};
use kube::client::Body;
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use tower::util::MapRequestLayer;

const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct TokenFile {
    path: PathBuf,
    header: HeaderValue,
    good_until: Instant,
}

impl TokenFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self, ConfigError> {
        Ok(Self {
            header: read(&path)?,
            path,
            good_until: Instant::now() + MAX_AGE,
        })
    }

    pub(crate) fn layer(
        mut self,
    ) -> MapRequestLayer<impl FnMut(Request<Body>) -> Request<Body> + Clone> {
        MapRequestLayer::new(move |mut request: Request<Body>| {
            request
                .headers_mut()
                .insert(header::AUTHORIZATION, self.header());
            request
        })
    }

    fn header(&mut self) -> HeaderValue {
        if Instant::now() >= self.good_until {
            // A file that has gone missing leaves the last token in use.
            if let Ok(header) = read(&self.path) {
                self.header = header;
            }
            self.good_until = Instant::now() + MAX_AGE;
        }
        self.header.clone()
    }
}

fn read(path: &Path) -> Result<HeaderValue, ConfigError> {
    let fail = |cause: &dyn std::fmt::Display| {
        ConfigError(format!("token file {}: {cause}", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|error| fail(&error))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Err(fail(&"it is empty"));
    }
    let mut header =
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| fail(&"it holds no token"))?;
    header.set_sensitive(true);
    Ok(header)
}
