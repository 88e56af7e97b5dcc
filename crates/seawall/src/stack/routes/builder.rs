use std::{collections::BTreeMap, fmt};

use seawall_core::ConfigError;

use super::{HttpStack, RouteSpec, RouteTable};
use crate::{
    http::Parts,
    stack::{
        Slot, Stack, StackBuilder,
        any::{IntoAnyStack, Overrides},
    },
};

/// Builds an [`HttpStack`] whose routes say only how they differ from the defaults.
///
/// A pattern is a path as axum writes it, after an optional method: `GET /items/{id}` or
/// `/files/{*rest}`. `GET` covers `HEAD`, and `/package.Service/*` is every method of a gRPC
/// service. The most specific path wins. `docs/routes.md` has the details.
///
/// ```
/// use std::time::Duration;
///
/// use axum::{Router, routing::get};
/// use seawall::{prelude::*, stack::Slot};
///
/// let database = Bulkhead::max_concurrent(32).name("database").build()?;
/// let routes = Routes::new(Stack::builder().timeout(Duration::from_secs(2)).breaker(Breaker::builder()))
///     .route("GET /items/{id}", |stack| stack.cache(HttpCache::builder().public()).bulkhead(database.clone()))
///     .route("/export", |stack| stack.timeout(Duration::from_secs(60)).without(Slot::Breaker).bulkhead(database))
///     .exempt("/health")
///     .build()?;
/// let app: Router = Router::new().route("/health", get(async || "ok")).layer(routes.http());
/// # Ok::<(), seawall::ConfigError>(())
/// ```
#[must_use]
pub struct Routes {
    scopes: BTreeMap<String, Result<Overrides, ConfigError>>,
    routes: Vec<RouteSpec>,
}

impl Routes {
    /// Starts from the policies that every route has, with one state between them.
    pub fn new<C, F, R>(defaults: StackBuilder<Parts, C, F, R>) -> Self
    where
        Stack<Parts, C, F, R>: IntoAnyStack,
    {
        let defaults =
            overrides(defaults).map(|defaults| Overrides::new(defaults.stack, vec![Slot::Timeout]));
        Self { scopes: BTreeMap::from([(String::new(), defaults)]), routes: Vec::new() }
    }

    /// Adds a route. The slots that the closure fills, or [turns off](StackBuilder::without), replace
    /// the defaults'. To share a policy between routes, build it first and give each a clone.
    pub fn route<C, F, R>(
        mut self,
        pattern: &str,
        own: impl FnOnce(StackBuilder<Parts>) -> StackBuilder<Parts, C, F, R>,
    ) -> Self
    where
        Stack<Parts, C, F, R>: IntoAnyStack,
    {
        let scope = RouteSpec::scope_of(pattern);
        self.scopes.insert(scope.clone(), overrides(own(Stack::builder())));
        self.routes.push(RouteSpec {
            pattern: pattern.into(),
            scopes: Some(vec![scope]),
            priority: None,
        });
        self
    }

    /// Adds a route that has no policy at all, as a health check should.
    pub fn exempt(mut self, pattern: &str) -> Self {
        self.routes.push(RouteSpec { pattern: pattern.into(), scopes: None, priority: None });
        self
    }

    /// The stack, or the first setting or pattern that was wrong.
    pub fn build(self) -> Result<HttpStack, ConfigError> {
        let scopes = self.scopes.into_iter().map(|(name, scope)| Ok((name, scope?)));
        RouteTable::new(scopes.collect::<Result<_, ConfigError>>()?, self.routes, None)
            .map(HttpStack::new)
    }
}

fn overrides<C, F, R>(builder: StackBuilder<Parts, C, F, R>) -> Result<Overrides, ConfigError>
where
    Stack<Parts, C, F, R>: IntoAnyStack,
{
    let slots = builder.slots.clone();
    Ok(Overrides::new(builder.build()?.into_any(), slots))
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.routes.iter().map(|route| &route.pattern)).finish()
    }
}
