//! The server behind the proxies, which is an nginx that counts its requests.

use std::fs;

use tower::BoxError;

use super::{download, process::Server, proxies};
use crate::peers::cores;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Page {
    Uncacheable,
    Small,
    Large,
}

impl Page {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Uncacheable => "/uncacheable",
            Self::Small => "/small",
            Self::Large => "/large",
        }
    }

    pub(super) fn body(self) -> String {
        "x".repeat(if self == Self::Large { 100 << 10 } else { 1 << 10 })
    }
}

pub(super) struct Origin(pub(super) Server);

impl Origin {
    pub(super) fn start() -> Result<Self, BoxError> {
        // The page that is asked for again and again needs no file, so it takes little from wrk.
        let (path, body) = (Page::Uncacheable.path(), Page::Uncacheable.body());
        let server = proxies::nginx(cores::OTHER, |address| {
            format!(
                "server {{
                    listen {address};
                    location / {{ root .; add_header Cache-Control max-age=3600; }}
                    location = {path} {{ add_header Cache-Control no-store; return 200 {body}; }}
                    location = /status {{ stub_status; }}
                }}"
            )
        })?;
        for page in [Page::Small, Page::Large] {
            fs::write(server.directory.path().join(&page.path()[1..]), page.body())?;
        }
        Ok(Self(server))
    }

    /// Does the work, and says how many requests came meanwhile.
    pub(super) fn requests_during<T>(
        &self,
        work: impl FnOnce() -> Result<T, BoxError>,
    ) -> Result<(T, u64), BoxError> {
        let before = self.requests()?;
        let output = work()?;
        // Asking is a request too.
        Ok((output, self.requests()? - before - 1))
    }

    fn requests(&self) -> Result<u64, BoxError> {
        let status = download(&self.0.url("/status"))?;
        let total = status.lines().nth(2).and_then(|line| line.split_whitespace().last());
        Ok(total.ok_or("nginx gave no count of its requests")?.parse()?)
    }
}
