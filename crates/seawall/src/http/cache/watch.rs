//! An HTTP cache as an operator sees it.

use seawall_core::watch::{Command, CommandError, CommandFuture, Watched};
use serde_json::Value;

use super::HttpCache;

impl Watched for HttpCache {
    fn snapshot(&self) -> Option<Value> {
        Some(self.counts_and_settings())
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let cache = self.clone();
        self.obey(command, |url| {
            Box::pin(async move {
                let url = url.as_str().filter(|url| url.starts_with('/') || url.contains("://"));
                let problem = || {
                    CommandError::Invalid("give a path that starts with `/`, or a whole URL".into())
                };
                Ok(cache.invalidate(url.ok_or_else(problem)?).await?)
            })
        })
    }
}
