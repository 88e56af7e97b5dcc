//! Finding a request's route, however its path is spelled.
//!
//! An origin may take `/Export`, `//export/`, `/%65xport` or `/export;a` for `/export`. So a path is
//! matched both as it is spelled and in a loose form, in which all of those are one. Origins differ
//! too much over `..` for any form to stand for them, so a path that has it is refused.

use std::borrow::Cow;

use http::Method;
use matchit::Router;
use percent_encoding::percent_decode_str;
use seawall_core::{ConfigError, Rejection};

/// Any other is taken for a slip, which would leave its route's policies off.
const METHODS: &str = "GET HEAD POST PUT DELETE PATCH OPTIONS TRACE CONNECT QUERY PURGE \
    PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH";

/// The routes that an origin could take a path for, by index. `None` stands for the defaults.
pub(super) type Readings = [Option<usize>; 3];

#[derive(Default)]
pub(super) struct Matcher {
    /// The routes that name no method.
    any: Paths,
    /// The routes of one method, and those of `any` that do not clash with them.
    by_method: Vec<(Method, Paths)>,
}

/// Each gives the index of a route.
#[derive(Default)]
struct Paths {
    spelled: Router<usize>,
    loose: Router<usize>,
}

impl Matcher {
    pub(super) fn new<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<Self, ConfigError> {
        let (mut matcher, mut for_get, mut for_any) = (Self::default(), Vec::new(), Vec::new());
        for (index, pattern) in patterns.enumerate() {
            let fault = |problem| {
                ConfigError::new("routes", "match", format_args!("{pattern:?} {problem}"))
            };
            let (method, path) = parse(pattern).map_err(|problem| fault(problem.to_owned()))?;
            match method {
                None => for_any.push((path.clone(), index)),
                Some(Method::GET) => for_get.push((path.clone(), index)),
                Some(_) => {}
            }
            matcher.paths_of(method).insert(&path, index).map_err(fault)?;
        }
        for (method, paths) in &mut matcher.by_method {
            // Where they clash, the route that is inserted first wins.
            let inherited = for_get.iter().filter(|_| *method == Method::HEAD).chain(&for_any);
            inherited.for_each(|(path, index)| _ = paths.insert(path, *index));
        }
        Ok(matcher)
    }

    /// The first reading is the path's own spelling.
    pub(super) fn find(&self, method: &Method, path: &str) -> Result<Readings, Rejection> {
        let of = |method: &Method| {
            self.by_method.iter().find(|(own, _)| own == method).map(|(_, paths)| paths)
        };
        let candidates =
            [of(method), of(&Method::GET).filter(|_| method == Method::HEAD), Some(&self.any)];
        let at = |router: fn(&Paths) -> &Router<usize>, path: &str| {
            candidates.iter().flatten().find_map(|paths| Some(*router(paths).at(path).ok()?.value))
        };
        let loosely = |path| Ok(at(|paths| &paths.loose, &loosened(path)?));
        let loose = loosely(path)?;
        // A servlet container drops a segment's parameters before it decodes the rest.
        let stripped = path.contains(';').then(|| {
            path.split('/')
                .filter_map(|segment| segment.split(';').next())
                .collect::<Vec<_>>()
                .join("/")
        });
        Ok([
            at(|paths| &paths.spelled, path),
            loose,
            stripped.as_deref().map_or(Ok(loose), loosely)?,
        ])
    }

    fn paths_of(&mut self, method: Option<Method>) -> &mut Paths {
        let Some(method) = method else { return &mut self.any };
        let index =
            self.by_method.iter().position(|(own, _)| *own == method).unwrap_or_else(|| {
                self.by_method.push((method, Paths::default()));
                self.by_method.len() - 1
            });
        &mut self.by_method[index].1
    }
}

impl Paths {
    fn insert(&mut self, path: &str, index: usize) -> Result<(), String> {
        let describe = |error| match error {
            matchit::InsertError::Conflict { with } => format!("cannot be told from {with:?}"),
            error => format!("is not a valid path: {error}"),
        };
        self.loose
            .insert(loosened(path).map_err(|_| "must not have `..`")?, index)
            .map_err(describe)?;
        self.spelled.insert(path, index).map_err(describe)
    }
}

/// The method, if there is one, and the path as matchit takes it.
fn parse(pattern: &str) -> Result<(Option<Method>, String), &'static str> {
    let (method, path) = match pattern.split_whitespace().collect::<Vec<_>>()[..] {
        [path] => (None, path),
        [method, path] => {
            let known = METHODS.split(' ').find(|known| known.eq_ignore_ascii_case(method));
            (Some(known.and_then(|known| known.parse().ok()).ok_or("has an unknown method")?), path)
        }
        _ => return Err(r#"must be a path, after an optional method, such as "GET /items/{id}""#),
    };
    let path =
        path.strip_suffix("/*").map_or_else(|| path.into(), |start| format!("{start}/{{*rest}}"));
    if !path.starts_with('/') || path.contains(['?', '#']) {
        return Err("must have a path that starts with `/`, and no query");
    }
    if path.contains("/:") || path.replace("{*", "").contains('*') {
        return Err(
            "must write a segment as `{name}`, and the rest of a path as `{*rest}` or `/*`",
        );
    }
    Ok((method, path))
}

/// The path decoded, in lower case, and without parameters, empty segments or `.` segments.
fn loosened(path: &str) -> Result<Cow<'_, str>, Rejection> {
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/-_.".contains(&byte);
    if path.bytes().all(is_plain)
        && !path.contains("//")
        && !path.contains("/.")
        && !path.ends_with('/')
    {
        return Ok(path.into());
    }
    let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => return Err(Rejection::OutsideBasePath),
            name => segments.push(name),
        }
    }
    Ok(format!("/{}", segments.join("/")).into())
}
