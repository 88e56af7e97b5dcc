//! Every route's stack, made from the defaults and what overrides them.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use http::Method;
use seawall_core::{ConfigError, Rejection, context::Priority};

use super::matcher::Matcher;
use crate::{
    http::{HttpSettings, cache::HttpCache, route::MatchedRoute},
    stack::any::{AnyStack, Overrides},
};

/// A route as the user gives it.
pub(crate) struct RouteSpec {
    pub(crate) pattern: String,
    /// The sets of policies that override the defaults. An exempt route has not even those.
    pub(crate) scopes: Option<Vec<String>>,
    pub(crate) priority: Option<Priority>,
}

impl RouteSpec {
    /// The name of a route's own policies, which must be printable ASCII.
    pub(crate) fn scope_of(pattern: &str) -> String {
        format!("routes.{}", spaced(pattern).escape_default())
    }
}

/// With one space between its method and its path.
fn spaced(pattern: &str) -> String {
    pattern.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(crate) struct RouteTable {
    /// Each set of policies by its name, where that of the defaults is empty.
    pub(crate) scopes: BTreeMap<String, Overrides>,
    pub(crate) defaults: RouteStack,
    routes: Vec<(String, RouteStack)>,
    matcher: Matcher,
    /// Whether any route has another cache than the defaults have, or none where they have one.
    pub(super) caches_differ: bool,
}

/// All that applies on one route.
#[derive(Clone)]
pub(crate) struct RouteStack {
    pub(crate) stack: AnyStack,
    pub(super) protocol: Option<Arc<HttpSettings>>,
    /// Absent from the defaults.
    pub(super) path: Option<MatchedRoute>,
}

impl RouteTable {
    pub(super) fn without_routes(defaults: Overrides) -> Self {
        Self {
            defaults: RouteStack { stack: defaults.stack.clone(), protocol: None, path: None },
            scopes: BTreeMap::from([(String::new(), defaults)]),
            routes: Vec::new(),
            matcher: Matcher::default(),
            caches_differ: false,
        }
    }

    /// `scopes` must have the defaults, and every set that a route names.
    pub(crate) fn new(
        scopes: BTreeMap<String, Overrides>,
        routes: Vec<RouteSpec>,
        protocol: Option<&HttpSettings>,
    ) -> Result<Self, ConfigError> {
        let resolve = |names: &[String], priority, route: Option<&str>| {
            let (mut stack, mut max_replay) = (scopes[""].stack.clone(), scopes[""].max_replay);
            for scope in names.iter().map(|name| &scopes[name]) {
                scope.apply_to(&mut stack)?;
                max_replay = scope.max_replay.or(max_replay);
            }
            let route = route.map(|route| Arc::from(spaced(route)));
            route.iter().for_each(|route: &Arc<str>| stack.guards.add_route(route));
            let protocol = (protocol.is_some() || route.is_some()).then(|| {
                Arc::new(HttpSettings {
                    max_replay,
                    priority,
                    route,
                    ..protocol.cloned().unwrap_or_default()
                })
            });
            Ok::<_, ConfigError>(RouteStack { stack, protocol, path: None })
        };
        let matcher = Matcher::new(routes.iter().map(|route| &*route.pattern))?;
        let exempt = || Ok(RouteStack { stack: AnyStack::empty(), protocol: None, path: None });
        let routes = routes.iter().map(|RouteSpec { pattern, scopes, priority }| {
            let path = pattern.split_whitespace().last().map(|path| MatchedRoute(path.into()));
            let route = RouteStack {
                path,
                ..scopes
                    .as_deref()
                    .map_or_else(exempt, |names| resolve(names, *priority, Some(pattern)))?
            };
            Ok((RouteSpec::scope_of(pattern), route))
        });
        let (routes, defaults) =
            (routes.collect::<Result<Vec<_>, ConfigError>>()?, resolve(&[], None, None)?);
        let caches_differ =
            routes.iter().any(|(_, route)| !route.stack.has_cache_of(&defaults.stack));
        Ok(Self { routes, defaults, matcher, scopes, caches_differ })
    }

    pub(super) fn stack_of(&self, pattern: &str) -> Option<&AnyStack> {
        let scope = RouteSpec::scope_of(pattern);
        self.routes.iter().find(|(name, _)| *name == scope).map(|(_, route)| &route.stack)
    }

    /// A path that could be taken for several routes meets the limits of them all.
    #[inline]
    pub(super) fn find(
        &self,
        method: &Method,
        path: &str,
    ) -> Result<Cow<'_, RouteStack>, Rejection> {
        if self.routes.is_empty() {
            return Ok(Cow::Borrowed(&self.defaults));
        }
        let mut readings = self.matcher.find(method, path)?;
        // A route says more of the path than the defaults do, so it leads.
        readings.sort_by(|one, other| other.cmp(one));
        let mut distinct = readings.chunk_by(PartialEq::eq).map(|same| self.route(same[0]));
        let mut route = Cow::Borrowed(distinct.next().unwrap_or(&self.defaults));
        distinct.for_each(|other| route.to_mut().stack.add_limits_of(&other.stack));
        Ok(route)
    }

    /// The cache that holds what a GET of this path gives.
    pub(super) fn cache_for(&self, path: &str) -> Option<&HttpCache> {
        let [spelled, loose, _] = self.matcher.find(&Method::GET, path).ok()?;
        self.route(loose.or(spelled)).stack.http_cache()
    }

    /// The caches that a reload from `old` has given paths to. They have missed those paths' writes.
    #[cfg(feature = "config")]
    pub(crate) fn caches_with_new_paths<'a>(
        &'a self,
        old: &'a Self,
    ) -> impl Iterator<Item = &'a HttpCache> {
        let routes = self.routes.iter().chain(&old.routes);
        routes.filter_map(|(_, route)| {
            let MatchedRoute(path) = route.path.as_ref()?;
            self.cache_for(path).filter(|new| old.cache_for(path).is_none_or(|old| !old.is(new)))
        })
    }

    fn route(&self, index: Option<usize>) -> &RouteStack {
        index.map_or(&self.defaults, |index| &self.routes[index].1)
    }
}
